#include "rref/owner/holdings_scan.h"

#include <algorithm>
#include <functional>
#include <span>

#include "rref/owner/fork_table.h"

namespace tensorhold {

void HoldingsScan::start() {
  if (!next_) next_.emplace();
}

void HoldingsScan::step(const ForkTable& table, Duration leak_after, Time now) {
  if (!next_) return;
  absl::flat_hash_map<ForkTable::Source, HeldByLine*> known;  // saves formatting text for most forks
  std::size_t seen = 0;
  const auto rest = table.scan({next_->first, next_->second}, now, [&](const ForkTable::ForkInfo& fork) {
    HeldByLine*& sum = known[fork.source];
    if (sum == nullptr) sum = &sums_[{table.program_of(fork.source), table.site_of(fork.source)}];
    ++sum->forks;
    sum->bytes += fork.object.bytes;
    if (table.objects().is_suspect(fork.object, leak_after, now)) sum->suspect_bytes += fork.object.bytes;
    return ++seen < kForksPerStep;
  });
  if (!rest) return finish();
  next_.emplace(rest->lease, rest->id);
}

void HoldingsScan::finish() {
  next_.reset();
  largest_.clear();
  for (auto& [source, sum] : std::exchange(sums_, {})) {
    std::tie(sum.holder, sum.site) = source;
    largest_.push_back(std::move(sum));
  }
  std::ranges::stable_sort(largest_, std::greater(), &HeldByLine::bytes);
  if (largest_.size() <= kLargest) return;

  // A leak that is spread over many holders is small in each, and shows only in the sum for its call site.
  std::map<std::string, HeldByLine> rest_by_site;
  for (const HeldByLine& line : std::span(largest_).subspan(kLargest)) {
    HeldByLine& sum = rest_by_site.try_emplace(line.site, HeldByLine{"(others)", line.site}).first->second;
    sum.forks += line.forks;
    sum.bytes += line.bytes;
    sum.suspect_bytes += line.suspect_bytes;
  }
  largest_.resize(kLargest);
  for (auto& [site, sum] : rest_by_site) largest_.push_back(std::move(sum));
  std::ranges::stable_sort(std::span(largest_).subspan(kLargest), std::greater(), &HeldByLine::bytes);
  largest_.resize(std::min(largest_.size(), 2 * kLargest));
}

}  // namespace tensorhold
