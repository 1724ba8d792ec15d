// The rows that a table must lose, to become equal to another whose ids come in batches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensorhold/table.h"

namespace tensorhold {

class Leftovers {
 public:
  Leftovers(const Table& table, Timeout timeout) {
    for (TableScan scan = table.scan(timeout); const std::optional<RowBatch> batch = scan.next();)
      std::ranges::copy(batch->ids.values<std::int64_t>(), std::back_inserter(ids_));
    std::ranges::sort(ids_);
    stays_.resize(ids_.size());
  }

  void keep(const Tensor& ids) {
    for (const std::int64_t id : ids.values<std::int64_t>()) {
      const auto found = std::ranges::lower_bound(ids_, id);
      if (found != ids_.end() && *found == id) stays_[found - ids_.begin()] = true;
    }
  }

  std::vector<std::int64_t> ids() const {
    std::vector<std::int64_t> left;
    for (std::size_t i = 0; i < ids_.size(); ++i) {
      if (!stays_[i]) left.push_back(ids_[i]);
    }
    return left;
  }

 private:
  std::vector<std::int64_t> ids_;
  std::vector<bool> stays_;
};

}  // namespace tensorhold
