#include "cli/fork_totals.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <string_view>
#include <tuple>

namespace tensorhold::cli {

void ForkTotals::add(const std::string& owner, const report::Forks& row) {
  forks_.push_back({.id = row.id.value_or(""),
                    .owner = word(owner),
                    .type = word(row.type.value_or("")),
                    .holder = word(row.holder),
                    .site = word(row.site),
                    .count = static_cast<std::int64_t>(row.count.value_or(1)),
                    .bytes = static_cast<std::int64_t>(row.bytes),
                    .age_seconds = row.age_seconds,
                    .idle_seconds = row.idle_seconds,
                    .suspect = row.suspect});
  total_forks_ += forks_.back().count;
}

auto ForkTotals::key_of(const Forks& forks) const {
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  if (by_ == By::kObject) return Key(forks.id, *forks.owner, {});
  if (by_ == By::kHolderLineAndOwner) return Key(*forks.holder, *forks.site, *forks.owner);
  return Key(by_ == By::kHolder ? *forks.holder : *forks.site, {}, {});
}

RowSource ForkTotals::rows() && {
  const auto object_of = [](const Forks& forks) { return std::tie(forks.id, *forks.owner); };
  std::ranges::sort(forks_, {},
                    [&](const Forks& forks) { return std::pair(key_of(forks), object_of(forks)); });
  for (std::size_t i = 0; i < forks_.size(); ++i) {
    const Forks& forks = forks_[i];
    const bool opens_group = i == 0 || key_of(forks) != key_of(forks_[i - 1]);
    Group& group = opens_group ? groups_.emplace_back(Group{.begin = i}) : groups_.back();
    group.end = i + 1;
    if (opens_group || forks.id.empty() || object_of(forks) != object_of(forks_[i - 1])) {
      group.objects += forks.count;
      group.bytes += forks.bytes;
    }
  }
  std::ranges::stable_sort(groups_, std::greater(), &Group::bytes);
  const auto kept = std::make_shared<const ForkTotals>(std::move(*this));
  return {kept->groups_.size(), [kept](std::size_t i) { return kept->row_of(kept->groups_[i]); }};
}

Value ForkTotals::row_of(const Group& group) const {
  const Forks& first = forks_[group.begin];
  std::set<std::string_view> holders;
  std::set<std::string_view> sites;
  std::int64_t count = 0;
  double age_seconds = 0;
  double idle_seconds = first.idle_seconds;
  bool suspect = false;
  for (std::size_t i = group.begin; i < group.end; ++i) {
    const Forks& forks = forks_[i];
    holders.insert(*forks.holder);
    sites.insert(*forks.site);
    count += forks.count;
    age_seconds = std::max(age_seconds, forks.age_seconds);
    idle_seconds = std::min(idle_seconds, forks.idle_seconds);
    suspect |= forks.suspect;
  }
  return Dict{{"id", first.id},
              {"owner", *first.owner},
              {"type", *first.type},
              {"bytes", group.bytes},
              {"age_seconds", age_seconds},
              {"idle_seconds", idle_seconds},
              {"holders", List(holders.begin(), holders.end())},
              {"sites", List(sites.begin(), sites.end())},
              {"forks", count},
              {"suspect", suspect},
              {"references", group.objects},
              {"holder", *first.holder},
              {"site", *first.site}};
}

}  // namespace tensorhold::cli
