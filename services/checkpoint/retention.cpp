#include "services/checkpoint/retention.h"

#include <algorithm>
#include <iterator>

namespace tensorhold {
namespace {

bool is_finite_in(const KeptCheckpoint& kept, const std::string& name) {
  const Heading& heading = kept.heading;
  return kept.damage.empty() && (heading.names.empty() || std::ranges::binary_search(heading.names, name)) &&
         !std::ranges::binary_search(heading.not_finite, name);
}

// Each object is judged by itself, or one that was given up would hide the next that overflows. A tagged
// checkpoint stands in for no other, as it may be removed at any time.
bool is_last_finite(const KeptCheckpoint& old, std::span<const KeptCheckpoint> newer) {
  const auto is_finite_later = [newer](const std::string& name) {
    return std::ranges::any_of(newer, [&name](const KeptCheckpoint& later) {
      return later.heading.tag.empty() && is_finite_in(later, name);
    });
  };
  return std::ranges::any_of(newer, [&](const KeptCheckpoint& later) {
    return !std::ranges::all_of(spoilt_since(old, later.heading), is_finite_later);
  });
}

// Those that `enough` newer ones cover, the oldest first.
std::vector<KeptCheckpoint> replaceable_among(std::span<const KeptCheckpoint> all, int enough,
                                              bool tagged_count) {
  std::vector<KeptCheckpoint> found;
  for (std::size_t i = all.size(); i-- > 0;) {
    const KeptCheckpoint& old = all[i];
    const auto replaces = [&](const KeptCheckpoint& newer) {
      return (tagged_count || newer.heading.tag.empty()) && newer.covers(old);
    };
    if (old.is_unreadable() || !old.heading.tag.empty() || may_be_last_in_common(old, all)) continue;
    if (std::ranges::count_if(all.first(i), replaces) >= enough && !is_last_finite(old, all.first(i)))
      found.push_back(old);
  }
  return found;
}

}  // namespace

bool KeptCheckpoint::covers(const KeptCheckpoint& other) const {
  const std::vector<std::string>& theirs = other.heading.names;
  return damage.empty() && !is_received &&
         (heading.names.empty() || (!theirs.empty() && std::ranges::includes(heading.names, theirs)));
}

// A received one has the number of its arrival, so the entries tell which is the last. A later one of all
// partitions that is no cut shows that the sets have been dropped.
bool may_be_last_in_common(const KeptCheckpoint& kept, std::span<const KeptCheckpoint> all) {
  const auto last = std::ranges::max_element(all, {}, [](const KeptCheckpoint& each) {
    return std::pair(each.is_cut() || (each.is_sound_and_whole() && each.heading.common != 0),
                     each.heading.entry);
  });
  return last != all.end() && last->is_cut() && kept.damage.empty() &&
         (kept.heading.id == last->heading.id || kept.heading.id == last->heading.common);
}

std::vector<KeptCheckpoint> surplus_among(std::span<const KeptCheckpoint> all, int keep) {
  return replaceable_among(all, keep, false);
}

std::vector<KeptCheckpoint> first_to_give_way(std::span<const KeptCheckpoint> all) {
  std::vector<KeptCheckpoint> found = replaceable_among(all, 1, true);
  std::ranges::stable_partition(found, [](const KeptCheckpoint& old) { return !old.damage.empty(); });
  const auto newest = std::ranges::find_if(all, &KeptCheckpoint::is_sound_and_whole);
  const std::uint64_t wanted = newest != all.end() ? newest->bytes : 0;
  std::size_t count = 0;
  for (std::uint64_t freed = 0; count < found.size() && (count == 0 || freed < wanted); ++count)
    freed += found[count].bytes;
  found.resize(count);
  return found;
}

std::vector<std::string> spoilt_since(const KeptCheckpoint& older, const Heading& newer) {
  std::vector<std::string> names;
  std::ranges::copy_if(newer.not_finite, std::back_inserter(names),
                       [&older](const std::string& name) { return is_finite_in(older, name); });
  return names;
}

}  // namespace tensorhold
