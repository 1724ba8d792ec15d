// Who holds how much of an owner's objects, and from which source line.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/time.h"

namespace tensorhold {

class ForkTable;

// An object counts in full for each of its forks.
struct HeldByLine {
  std::string holder;  // without the pid of a default name, so that it lasts across restarts
  std::string site;
  std::uint64_t forks = 0;
  std::uint64_t bytes = 0;
  std::uint64_t suspect_bytes = 0;
};

// A walk over a table's forks, in steps so short that requests do not notice them. The table may change
// between steps, so the sums are those of no single instant. No I/O, lock or clock.
class HoldingsScan {
 public:
  static constexpr std::size_t kForksPerStep = 2048;  // under 0.1 ms
  static constexpr std::size_t kLargest = 20;

  // Does nothing if a scan is under way.
  void start();
  bool under_way() const { return next_.has_value(); }
  void step(const ForkTable& table, Duration leak_after, Time now);

  // The result of the last finished scan: the kLargest holdings, and then as many call sites of the
  // remainder, each summed over its holders as "(others)".
  const std::vector<HeldByLine>& largest() const { return largest_; }

 private:
  void finish();

  std::optional<std::pair<std::uint64_t, std::uint64_t>> next_;  // a lease, and a fork of it
  std::map<std::pair<std::string, std::string>, HeldByLine> sums_;
  std::vector<HeldByLine> largest_;
};

}  // namespace tensorhold
