#include "transport/roster.h"

#include "tensorhold/error.h"
#include "transport/link/address.h"

namespace tensorhold {

bool adds_up(const View& view) try {
  for (const Member& member : view.members) {
    if (!member.address.empty()) Address::parse(member.address);
  }
  const auto is_member = [&view](MemberIndex index) { return index < view.members.size(); };
  return std::ranges::all_of(view.down, is_member) && std::ranges::all_of(view.heads, is_member);
} catch (const Error&) {
  return false;
}

void Roster::update(View view) {
  const std::lock_guard lock(mutex_);
  const bool fits = view.is_replicated() && view.heads.size() == view_->heads.size() &&
                    view.members.size() >= view_->members.size();
  if (view.version > view_->version && fits && adds_up(view)) take(std::move(view));
}

void Roster::take(View view) {
  if (lists_.empty() || lists_.back().by_index != view.members) {
    Lists& lists = lists_.emplace_back(Lists{view.members, view.members});
    std::erase_if(lists.present, [](const Member& member) { return member.address.empty(); });
    std::ranges::sort(lists.present, {}, [](const Member& member) {
      return std::pair(member.name.size(), std::string_view(member.name));
    });
  }
  view_ = std::make_shared<const View>(std::move(view));
}

}  // namespace tensorhold
