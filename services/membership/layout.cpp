#include "services/membership/layout.h"

namespace tensorhold {

void Chain::relist(std::vector<Listing> listed) {
  ++epoch;
  if (copies.empty() || listed.front() != copies.front()) {
    tenure = epoch;
    has_failed_over = is_pinned = false;
  }
  copies = std::move(listed);
  std::erase_if(former, [this](const Listing& old) { return find(old.owner) != nullptr; });
}

void Chain::shrink_to(std::vector<Listing> listed) {
  // Those nearer the head have more.
  former.insert(former.begin(), copies.begin(), copies.end());
  std::erase_if(former, [](const Listing& old) { return old.state == Listing::State::kMissing; });
  relist(std::move(listed));
}

View Layout::view() const {
  View view{version};
  for (const Owner& owner : owners) {
    if (owner.is_down && !owner.has_left) view.down.push_back(static_cast<MemberIndex>(view.members.size()));
    view.members.push_back({owner.name, owner.has_left ? "" : owner.address});
  }
  for (const Chain& chain : chains) view.heads.push_back(chain.copies.front().owner);
  return view;
}

std::size_t Layout::running_copies(const Chain& chain) const {
  return static_cast<std::size_t>(std::ranges::count_if(chain.copies, [this](const Listing& listed) {
    return listed.is_running() && owners[listed.owner].is_up();
  }));
}

std::string_view Layout::state_of(const Chain& chain) const {
  const std::size_t running = running_copies(chain);
  if (running < copies) return running == 0 ? "down" : "degraded";
  const MemberIndex head = chain.copies.front().owner;
  const bool stays = chain.is_pinned && !owners[head].is_draining;
  const bool is_settled =
      chain.has_all_wanted() && (stays || (head == chain.wanted.front() && running == chain.wanted.size()));
  return is_settled ? "ok" : "moving";
}

bool Layout::lists(MemberIndex owner) const {
  return std::ranges::any_of(chains, [owner](const Chain& chain) { return chain.find(owner) != nullptr; });
}

void Layout::remove(MemberIndex owner) {
  owners[owner] = {.name = owners[owner].name, .has_left = true};
  for (Chain& chain : chains) {
    std::erase(chain.wanted, owner);
    std::erase_if(chain.former, [owner](const Listing& old) { return old.owner == owner; });
  }
}

}  // namespace tensorhold
