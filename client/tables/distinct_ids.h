// The ids of a call on one table: each of them once, grouped by partition. Rows go between the caller's order
// and that one.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "protocol/partition_map.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// The elements of host tensors of integers, one tensor after the other.
std::vector<std::int64_t> joined_ids(std::span<const Tensor> given);

// Immutable.
class DistinctIds {
 public:
  static constexpr std::int64_t kMaxIds = std::int64_t{1} << 30;

  struct Run {
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  // At most kMaxIds are `given`.
  DistinctIds(std::span<const std::int64_t> given, const PartitionMap& map);

  // Frozen int64. A partition's ids are in the order of their first appearance.
  const Tensor& ids() const { return ids_; }
  Run run_of(PartitionId partition) const {
    return {starts_[partition], starts_[partition + 1] - starts_[partition]};
  }

  // In these, `distinct` is contiguous with a row for each of ids(), and each of `given` has one for each
  // id in the same place among those that were given.
  void spread(const Tensor& distinct, std::span<const Tensor> given) const;
  void sum(std::span<const Tensor> given, const Tensor& distinct) const;  // as float32
  void keep_last(std::span<const Tensor> given, const Tensor& distinct) const;

 private:
  template <class F>
  void for_each_tensor(std::span<const Tensor> given, std::int64_t dim, F visit) const;

  Tensor ids_;
  std::vector<std::uint32_t> places_;  // in ids_, of each id that was given
  std::vector<std::int64_t> starts_;   // by partition, and one more
};

// The ids of a handle's last pull. Training pushes gradients for the very ids that it has pulled, and
// comparing them costs far less than removing their repeats again. Thread-safe.
class LastPull {
 public:
  void keep(std::vector<std::int64_t> given, std::shared_ptr<const DistinctIds> distinct);

  // Null unless the same ids were given, in the same order.
  std::shared_ptr<const DistinctIds> find(const std::vector<std::int64_t>& given) const;

 private:
  mutable std::mutex mutex_;  // guards the rest
  std::vector<std::int64_t> given_;
  std::shared_ptr<const DistinctIds> distinct_;
};

}  // namespace tensorhold
