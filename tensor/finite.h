// Looking for NaN and Inf without waiting for a GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "tensorhold/future.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// all_finite() of every tensor, on the host or on any GPUs, at this point of the current streams.
// The future may complete on a GPU's watcher thread, where callbacks must be brief.
Future<bool> all_finite_async(const std::vector<Tensor>& tensors, DType stored = DType::kFloat32);

// The same for fits_in(tensor, stored).
Future<bool> all_fit_async(const std::vector<Tensor>& tensors, DType stored);

// What the latest of a series of checks has found. Checks on different streams report in any order, so each
// has a number, and a lower one never overrules a higher. Thread-safe.
class LatestVerdict {
 public:
  void note(std::uint64_t number, bool found) {
    const std::uint64_t verdict = 2 * number + (found ? 1 : 0);
    std::uint64_t known = latest_;
    while (known < verdict && !latest_.compare_exchange_weak(known, verdict)) {
    }
  }

  bool found() const { return latest_ % 2 == 1; }

 private:
  std::atomic<std::uint64_t> latest_ = 0;
};

}  // namespace tensorhold
