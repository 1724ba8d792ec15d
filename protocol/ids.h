// What names a partition, an object, a fork, and a parameter set or a table.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <tuple>

#include "transport/ids.h"

namespace tensorhold {

using ForkId = RequestId;  // of the request that made the fork

// Minted by the creator, so that it can use the object before the owner has heard of it.
struct ObjectId {
  Incarnation origin = 0;
  RequestId request = 0;

  friend auto operator<=>(const ObjectId&, const ObjectId&) = default;
  std::string to_string() const;
};

// A client's call, which may be a request to each of several partitions.
struct CallId {
  Incarnation origin = 0;
  RequestId number = 0;

  friend auto operator<=>(const CallId&, const CallId&) = default;
};

struct WireRef {
  MemberIndex owner = 0;
  ObjectId object;
  Incarnation incarnation = 0;
  ForkId fork = 0;
};

struct ObjectKey {
  std::string name;
  std::uint64_t generation = 0;
  Incarnation incarnation = 0;  // a hint, and no part of the identity

  friend bool operator<(const ObjectKey& a, const ObjectKey& b) {
    return std::tie(a.name, a.generation) < std::tie(b.name, b.generation);
  }
};

}  // namespace tensorhold
