#include "services/admin/reference_report.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// A page takes the loop a few milliseconds.
constexpr std::size_t kRowsPerPage = 2000;
constexpr std::size_t kForksPerPage = 20'000;

struct Total {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  Duration age{};
  Duration idle = kForever;
};

ForkTable::ForkKey start_of_page(const std::string& text) {
  ForkTable::ForkKey key;
  const char* const end = text.data() + text.size();
  const char* const colon = std::from_chars(text.data(), end, key.lease, 16).ptr;
  if (colon == end || *colon != ':' || std::from_chars(colon + 1, end, key.id, 16).ptr != end) {
    throw invalid_argument("'{}' is not a cursor from an earlier page", printable(text));
  }
  return key;
}

}  // namespace

report::ForkPage fork_report(const ForkTable& table, const report::RefsQuery& query, Duration leak_after,
                             Time now) {
  const bool only_suspects = query.suspects.value_or(false);
  const bool summed = query.summed.value_or(false);

  report::ForkPage page;
  const auto add_row = [&](ForkTable::Source source, const Total& sum, bool suspect) -> report::Forks& {
    return page.rows.emplace_back(report::Forks{.bytes = sum.bytes,
                                                .holder = table.holder_of(source),
                                                .site = table.site_of(source),
                                                .age_seconds = to_seconds(sum.age),
                                                .idle_seconds = to_seconds(sum.idle),
                                                .suspect = suspect});
  };

  absl::flat_hash_map<std::pair<ForkTable::Source, bool>, Total> sums;
  std::size_t seen = 0;
  const auto visit = [&](const ForkTable::ForkInfo& fork) {
    const Object& object = fork.object;
    const bool suspect = table.objects().is_suspect(object, leak_after, now);
    if (!suspect && only_suspects) return ++seen < kForksPerPage;
    // An object with several forks keeps its id, so that the reader can count it once.
    if (summed && object.forks == 1) {
      Total& sum = sums[{fork.source, suspect}];
      sum = {sum.count + 1, sum.bytes + object.bytes, std::max(sum.age, fork.age),
             std::min(sum.idle, fork.idle)};
    } else {
      report::Forks& row = add_row(fork.source, {1, object.bytes, fork.age, fork.idle}, suspect);
      row.id = object.id.to_string();
      row.type = ObjectStore::type_of(object);
    }
    return ++seen < kForksPerPage && page.rows.size() + sums.size() < kRowsPerPage;
  };
  const auto next = table.scan(query.after ? start_of_page(*query.after) : ForkTable::ForkKey(), now, visit);
  for (const auto& [group, sum] : sums) add_row(group.first, sum, group.second).count = sum.count;
  if (next) page.next = fmt::format("{:x}:{:x}", next->lease, next->id);
  return page;
}

}  // namespace tensorhold
