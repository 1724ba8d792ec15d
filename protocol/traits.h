// What every operation must say about itself. No other code keeps a list of operations, except to run them.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include "transport/auth/curve_keys.h"
#include "transport/session/handling.h"

namespace tensorhold {

enum class Scope : std::uint8_t {
  kToProcess,    // references, functions and admin, which live and die with the owner's process
  kToPartition,  // named objects
};

// What an owner does with the operation once it has begun to stop.
enum class Drain : std::uint8_t {
  kDrainStops,   // refuses it, or leaves it to the next incarnation
  kDrainAllows,  // serves it, since work that has started may need it to finish
};

// The constructor has no defaults, so an operation that leaves a trait out does not compile.
struct Traits : Handling {
  constexpr Traits(std::string_view label, std::string_view about, Role least_role, Scope to, Effect does,
                   Retry again, Drain while_draining, Rollback state, Lending payload)
      : Handling{label, about, does, again, state, payload},
        role(least_role),
        scope(to),
        drain(while_draining) {}

  Role role;
  Scope scope;
  Drain drain;
};

namespace op {
using enum Role;
using enum Scope;
using enum Effect;
using enum Retry;
using enum Drain;
using enum Rollback;
using enum Lending;

template <class T>
concept HasTraits = requires(const T& operation) {
  { operation.traits() } -> std::same_as<Traits>;
};

// The operations that share a schema and a codec.
template <HasTraits... Operations>
struct Family {};
}  // namespace op

}  // namespace tensorhold
