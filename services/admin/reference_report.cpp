#include "services/admin/reference_report.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <charconv>
#include <tuple>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// A page takes the loop a few milliseconds.
constexpr std::size_t kForksPerPage = 10'000;
constexpr std::size_t kLabelsPerPage = 2000;

struct Total {
  std::int64_t count = 0;
  std::uint64_t bytes = 0;
  Duration age{};
  Duration idle = kForever;
};

void add_row(report::ForkPage& page, std::uint32_t label, ObjectId id, const Total& total) {
  page.label.push_back(label);
  page.origin.push_back(id.origin);
  page.request.push_back(id.request);
  page.count.push_back(total.count);
  page.bytes.push_back(static_cast<std::int64_t>(total.bytes));
  page.age_seconds.push_back(to_seconds(total.age));
  page.idle_seconds.push_back(to_seconds(total.idle));
}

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
  absl::flat_hash_map<std::tuple<ForkTable::Source, std::string, bool>, std::uint32_t> labels;
  const auto label_of = [&](ForkTable::Source source, const std::string& type, bool suspect) {
    const auto [found, is_new] =
        labels.try_emplace({source, type, suspect}, static_cast<std::uint32_t>(labels.size()));
    if (is_new) page.labels.push_back({table.holder_of(source), table.site_of(source), type, suspect});
    return found->second;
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
      add_row(page, label_of(fork.source, ObjectStore::type_of(object), suspect), object.id,
              {1, object.bytes, fork.age, fork.idle});
    }
    return ++seen < kForksPerPage && labels.size() + sums.size() < kLabelsPerPage;
  };
  const auto next = table.scan(query.after ? start_of_page(*query.after) : ForkTable::ForkKey(), now, visit);
  for (const auto& [group, sum] : sums)
    add_row(page, label_of(group.first, "", group.second), ObjectId(), sum);
  if (next) page.next = fmt::format("{:x}:{:x}", next->lease, next->id);
  return page;
}

}  // namespace tensorhold
