// What a parameter set consists of, and how it is cut over the owners.
#pragma once

#include <string>
#include <vector>

#include "rref/cluster_map.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

inline constexpr std::size_t kMaxKeys = 30'000;

// No owner gets less than this, unless it gets all: a further request would cost more than it saves.
inline constexpr std::uint64_t kMinPartBytes = std::uint64_t{128} << 10;

// The keys laid end to end, and cut into equal parts from the name's home on. Throws kInvalidArgument.
SetSpec plan_set(const std::string& name, const Tensors& init, const ParameterOptions& options,
                 const ClusterMap& map);

// For a spec from the network: throws kInvalidArgument unless its slices cover its keys exactly.
void check_spec(const SetSpec& spec, const ClusterMap& map);

// Throws kConflict, naming the difference. `wanted` may lack keys, or an optimizer, to mean any.
void check_agreement(const std::string& name, const SetSpec& existing, const SetSpec& wanted);

// The members with a part, in order. The home always has one, since it keeps the spec.
std::vector<MemberIndex> owners_of(const SetSpec& spec, MemberIndex home);

// "key 'w'", or "the tensor" for the only key of a bare one.
std::string describe_key(const std::string& key);

}  // namespace tensorhold
