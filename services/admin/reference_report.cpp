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

ForkTable::ForkKey start_of_page(const Value* cursor) {
  ForkTable::ForkKey key;
  if (cursor == nullptr || cursor->is_none()) return key;
  const auto& text = cursor->as<std::string>();
  const char* const end = text.data() + text.size();
  const char* const colon = std::from_chars(text.data(), end, key.lease, 16).ptr;
  if (colon == end || *colon != ':' || std::from_chars(colon + 1, end, key.id, 16).ptr != end) {
    throw invalid_argument("'{}' is not a cursor from an earlier page", printable(text));
  }
  return key;
}

bool is_set(const Value& arguments, std::string_view name) {
  const Value* const flag = arguments.find(name);
  return flag != nullptr && flag->as<bool>();
}

}  // namespace

Value report_references(const ForkTable& table, const Value& arguments, Duration leak_after, Time now) {
  const bool only_suspects = is_set(arguments, "suspects");
  const bool summed = is_set(arguments, "summed");

  List rows;
  const auto add_row = [&](Dict row, ForkTable::Source source, const Total& sum, bool suspect) {
    row.insert(row.end(), {{"bytes", sum.bytes},
                           {"holder", table.holder_of(source)},
                           {"site", table.site_of(source)},
                           {"age_seconds", to_seconds(sum.age)},
                           {"idle_seconds", to_seconds(sum.idle)},
                           {"suspect", suspect}});
    rows.emplace_back(std::move(row));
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
      add_row({{"id", object.id.to_string()}, {"type", ObjectStore::type_of(object)}}, fork.source,
              {1, object.bytes, fork.age, fork.idle}, suspect);
    }
    return ++seen < kForksPerPage && rows.size() + sums.size() < kRowsPerPage;
  };
  const auto next = table.scan(start_of_page(arguments.find("after")), now, visit);
  for (const auto& [group, sum] : sums) add_row({{"count", sum.count}}, group.first, sum, group.second);
  return Dict{{"rows", std::move(rows)},
              {"next", next ? Value(fmt::format("{:x}:{:x}", next->lease, next->id)) : Value()}};
}

}  // namespace tensorhold
