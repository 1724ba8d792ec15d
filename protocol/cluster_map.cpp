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
    member = checked(std::move(member));
    if (!names.insert(member.name).second) throw invalid_argument("duplicate member name '{}'", member.name);
    if (!addresses.insert(member.address).second) {
      throw invalid_argument("duplicate member address {}", member.address);
    }
  }
  return members;
}

// Shorter names first, so that ps-2 comes before ps-10.
std::vector<Member> in_order(std::vector<Member> members) {
  std::ranges::sort(members, {},
                    [](const Member& m) { return std::pair(m.name.size(), std::string_view(m.name)); });
  return members;
}

}  // namespace

Member checked(Member member) {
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
  return member;
}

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

ClusterMap::ClusterMap(std::vector<Member> members, std::uint64_t min_shard_bytes)
    : roster_(std::make_shared<Roster>(View{.members = in_order(normalized(std::move(members)))})),
      partitions_(size()),
      min_shard_bytes_(min_shard_bytes),
      id_(stable_hash("1/" + to_string(roster_->present())) | 1) {}  // 0 means "no map"

ClusterMap::ClusterMap(std::uint64_t id, const View& view, std::uint64_t min_shard_bytes)
    : roster_(std::make_shared<Roster>(view)),
      partitions_(static_cast<PartitionId>(view.heads.size())),
      min_shard_bytes_(min_shard_bytes),
      id_(id),
      is_replicated_(true) {}

std::vector<MemberIndex> ClusterMap::running() const {
  const std::shared_ptr<const View> view = roster_->view();
  std::vector<MemberIndex> up;
  std::vector<MemberIndex> all;
  for (MemberIndex member = 0; member < view->members.size(); ++member) {
    if (!view->members[member].address.empty()) all.push_back(member);
    if (view->is_up(member)) up.push_back(member);
  }
  return up.empty() ? all : up;
}

MemberIndex ClusterMap::running_in_turn(std::size_t turn) const {
  if (!is_replicated_) return turn % partitions_.size();
  const std::vector<MemberIndex> up = running();
  return up.at(turn % up.size());
}

MemberIndex ClusterMap::index_of(std::string_view name) const {
  const std::vector<Member>& all = roster_->by_index();
  for (MemberIndex member = 0; member < all.size(); ++member) {
    if (all[member].name == name && !all[member].address.empty()) return member;
  }
  std::vector<std::string> names;
  for (const Member& member : members()) names.push_back(member.name);
  throw not_found("there is no member '{}'; the members are {}", printable(name), quoted_list(names));
}

}  // namespace tensorhold
