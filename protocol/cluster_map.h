// Who the members are, and which of them is home to a name or to a row.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/integers.h"
#include "protocol/specs/object_spec.h"
#include "tensorhold/cluster.h"

namespace tensorhold {

// Immutable. Everything else learns of members through it, so a live source needs only to make these.
class ClusterMap {
 public:
  static constexpr std::size_t kSlots = 4096;

  // The order of `members` does not matter. Throws kInvalidArgument like parse_members().
  explicit ClusterMap(std::vector<Member> members, std::uint64_t epoch = 1);

  // Differs between maps that differ in any name or address.
  std::uint64_t id() const { return id_; }
  std::uint64_t epoch() const { return epoch_; }

  const std::vector<Member>& members() const { return members_; }
  MemberIndex size() const { return static_cast<MemberIndex>(members_.size()); }
  const std::string& name_of(MemberIndex member) const { return members_.at(member).name; }

  // Throws kNotFound, listing the members.
  MemberIndex index_of(std::string_view name) const;

  MemberIndex home_of(std::string_view name) const;

  // A row's place among all 2^64. Each slot is a run of places.
  static constexpr std::uint64_t place_of(std::int64_t id) { return mixed(static_cast<std::uint64_t>(id)); }
  static constexpr std::uint64_t kPlacesPerSlot = ~std::uint64_t{0} / kSlots + 1;
  static constexpr std::uint32_t slot_of(std::int64_t id) { return place_of(id) / kPlacesPerSlot; }

  MemberIndex owner_of_slot(std::uint32_t slot) const { return slot % size(); }

 private:
  std::vector<Member> members_;
  std::uint64_t epoch_;
  std::uint64_t id_ = 0;
};

// The same on every machine and in every release.
std::uint64_t stable_hash(std::string_view bytes);

}  // namespace tensorhold
