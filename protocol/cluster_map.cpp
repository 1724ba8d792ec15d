#include "protocol/cluster_map.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "transport/link/address.h"
#include "transport/message.h"

namespace tensorhold {
namespace {

std::vector<Member> normalized(std::vector<Member> members) {
  if (members.empty() || members.size() > PartitionMap::kSlots) {
    throw invalid_argument("a cluster has 1 to {} members, not {}", PartitionMap::kSlots, members.size());
  }
  std::set<std::string_view> names;
  std::set<std::string_view> addresses;
  for (Member& member : members) {
    const auto legal = [](char c) {
      return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.';
    };
    if (member.name.empty() || member.name.size() > 63 || !std::ranges::all_of(member.name, legal)) {
      throw invalid_argument("'{}' is an illegal member name: use 1 to 63 letters, digits, '-', '_' or '.'",
                             printable(member.name));
    }
    const Address address = Address::parse(member.address);
    if (address.port == 0) throw invalid_argument("the member '{}' needs a port other than 0", member.name);
    member.address = address.to_string();
    if (!names.insert(member.name).second) throw invalid_argument("duplicate member name '{}'", member.name);
    if (!addresses.insert(member.address).second) {
      throw invalid_argument("duplicate member address {}", member.address);
    }
  }
  return members;
}

}  // namespace

std::vector<Member> parse_members(std::string_view text) {
  std::vector<Member> members;
  for (const std::string& entry : split_commas(text)) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string::npos) {
      throw invalid_argument("the member '{}' has no name: write it like ps-0=HOST:PORT", printable(entry));
    }
    std::string name = entry.substr(0, equals);
    std::string address = entry.substr(equals + 1);
    name.erase(name.find_last_not_of(' ') + 1);
    address.erase(0, address.find_first_not_of(' '));
    members.push_back({std::move(name), std::move(address)});
  }
  return normalized(std::move(members));
}

ClusterMap::ClusterMap(std::vector<Member> members, std::uint64_t epoch, std::uint64_t min_shard_bytes)
    : members_(normalized(std::move(members))),
      partitions_(PartitionMap::one_for_each(size())),
      epoch_(epoch),
      min_shard_bytes_(min_shard_bytes) {
  // Shorter names first, so that ps-2 comes before ps-10.
  std::ranges::sort(members_, {},
                    [](const Member& m) { return std::pair(m.name.size(), std::string_view(m.name)); });
  id_ = stable_hash(fmt::format("{}/{}", epoch_, to_string(members_))) | 1;  // 0 means "no map"
}

MemberIndex ClusterMap::index_of(std::string_view name) const {
  const auto found = std::ranges::find(members_, name, &Member::name);
  if (found != members_.end()) return static_cast<MemberIndex>(found - members_.begin());
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const Member& member : members_) names.push_back(member.name);
  throw not_found("there is no member '{}'; the members are {}", printable(name), quoted_list(names));
}

}  // namespace tensorhold
