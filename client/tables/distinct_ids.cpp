#include "client/tables/distinct_ids.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "tensor/cpu/simd.h"
#include "tensor/elements.h"
#include "tensor/scalar.h"

namespace tensorhold {
namespace {

// Sets `places` to the place of each id among the distinct ones, and gives those in the order of their first
// appearance. The table is never over half full, never grows and holds only places, which makes it several
// times quicker than a general hash map.
std::vector<std::int64_t> without_repeats(std::span<const std::int64_t> ids,
                                          std::span<std::uint32_t> places) {
  constexpr std::uint32_t kFree = ~std::uint32_t{0};
  std::vector<std::uint32_t> table(std::bit_ceil(2 * ids.size()), kFree);
  const std::size_t mask = table.size() - 1;

  // A loop of its own, so that a wrong guess in the next one does not have to wait for a hash.
  std::ranges::transform(ids, places.begin(),
                         [mask](std::int64_t id) { return PartitionMap::place_of(id) & mask; });

  std::vector<std::int64_t> distinct(ids.size());
  std::uint32_t next = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    // A free entry stands for the next place, which has this very id. So no branch guesses whether it is new.
    distinct[next] = ids[i];
    std::size_t at = places[i];
    while (distinct[std::min(table[at], next)] != ids[i]) at = (at + 1) & mask;
    places[i] = table[at] = std::min(table[at], next);
    next += places[i] == next ? 1 : 0;
  }
  distinct.resize(next);
  return distinct;
}

// A stable counting sort, which `places` follow. Gives where each partition's run starts, and where the last
// one ends.
std::vector<std::int64_t> sort_by_partition(std::vector<std::int64_t>& ids, std::span<std::uint32_t> places,
                                            const PartitionMap& map) {
  if (map.size() == 1) return {0, std::ssize(ids)};
  std::vector<PartitionId> partitions(ids.size());
  std::vector<std::int64_t> starts(map.size() + 1);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    partitions[i] = map.partition_of_row(ids[i]);
    ++starts[partitions[i] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  std::vector<std::int64_t> next = starts;
  std::vector<std::int64_t> sorted(ids.size());
  std::vector<std::uint32_t> moved_to(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    moved_to[i] = static_cast<std::uint32_t>(next[partitions[i]]++);
    sorted[moved_to[i]] = ids[i];
  }
  ids = std::move(sorted);
  for (std::uint32_t& place : places) place = moved_to[place];
  return starts;
}

}  // namespace

std::vector<std::int64_t> joined_ids(std::span<const Tensor> given) {
  std::vector<std::int64_t> ids;
  for (const Tensor& tensor : given) {
    const std::size_t done = ids.size();
    ids.resize(done + static_cast<std::size_t>(tensor.size()));
    // A cast would saturate the upper half of uint64.
    const DType bits = tensor.dtype() == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
    read_elements(tensor, 0, tensor.size(), bits, reinterpret_cast<std::byte*>(ids.data() + done));
  }
  return ids;
}

DistinctIds::DistinctIds(std::span<const std::int64_t> given, const PartitionMap& map)
    : places_(given.size()) {
  std::vector<std::int64_t> distinct = without_repeats(given, places_);
  starts_ = sort_by_partition(distinct, places_, map);
  ids_ = Tensor::of(distinct);
  ids_.freeze();
}

void LastPull::keep(std::vector<std::int64_t> given, std::shared_ptr<const DistinctIds> distinct) {
  constexpr std::size_t kMostIds = std::size_t{1} << 16;  // or an idle handle would hold megabytes
  if (given.size() > kMostIds) return;
  const std::lock_guard lock(mutex_);
  given_.swap(given);
  distinct_.swap(distinct);
}

std::shared_ptr<const DistinctIds> LastPull::find(const std::vector<std::int64_t>& given) const {
  const std::lock_guard lock(mutex_);
  return given == given_ ? distinct_ : nullptr;
}

// For each of `given`, calls visit(tensor, each_row), where each_row(f) calls f(first element of a row in the
// tensor, first element of its distinct row). So what holds for a whole tensor is decided outside the loop.
template <class F>
void DistinctIds::for_each_tensor(std::span<const Tensor> given, std::int64_t dim, F visit) const {
  auto place = places_.begin();
  for (const Tensor& tensor : given) {
    visit(tensor, [&, size = tensor.size()](auto visit_row) {
      for (std::int64_t first = 0; first < size; first += dim) visit_row(first, *place++ * dim);
    });
  }
}

void DistinctIds::spread(const Tensor& distinct, std::span<const Tensor> given) const {
  const std::int64_t dim = distinct.shape().back();
  const auto width = static_cast<std::int64_t>(size_of(distinct.dtype()));
  const std::byte* const rows = distinct.data();
  for_each_tensor(given, dim, [&](const Tensor& to, auto each_row) {
    if (to.contiguous() && to.dtype() == DType::kFloat32 && distinct.dtype() == DType::kBFloat16) {
      return cpu::run_vectorised(cpu::best_simd(), [&, data = to.mutable_data()] {
        each_row([=](std::int64_t first, std::int64_t from) {
          for (std::int64_t i = 0; i < dim; ++i)
            store(data, first + i, load<BFloat16>(rows, from + i).widened());
        });
      });
    }
    if (!to.contiguous() || to.dtype() != distinct.dtype()) {
      return each_row([&](std::int64_t first, std::int64_t from) {
        write_elements(to, first, dim, distinct.dtype(), rows + from * width);
      });
    }
    each_row([=, data = to.mutable_data()](std::int64_t first, std::int64_t from) {
      std::memcpy(data + first * width, rows + from * width, static_cast<std::size_t>(dim * width));
    });
  });
}

void DistinctIds::sum(std::span<const Tensor> given, const Tensor& distinct) const {
  const std::int64_t dim = distinct.shape().back();
  const std::span<float> sums = distinct.mutable_values<float>();
  std::ranges::fill(sums, 0.0F);
  const auto add = [dim, sums](const float* row, std::int64_t to) {
    std::transform(row, row + dim, sums.begin() + to, sums.begin() + to, std::plus());
  };
  std::vector<float> staged(static_cast<std::size_t>(dim));
  for_each_tensor(given, dim, [&](const Tensor& from, auto each_row) {
    if (from.contiguous() && from.dtype() == DType::kFloat32) {
      const auto* const rows = reinterpret_cast<const float*>(from.data());
      return cpu::run_vectorised(cpu::best_simd(), [&] {
        each_row([&](std::int64_t first, std::int64_t to) { add(rows + first, to); });
      });
    }
    each_row([&](std::int64_t first, std::int64_t to) {
      read_elements(from, first, dim, DType::kFloat32, reinterpret_cast<std::byte*>(staged.data()));
      add(staged.data(), to);
    });
  });
}

void DistinctIds::keep_last(std::span<const Tensor> given, const Tensor& distinct) const {
  const std::int64_t dim = distinct.shape().back();
  const auto width = static_cast<std::int64_t>(size_of(distinct.dtype()));
  for_each_tensor(given, dim, [&](const Tensor& from, auto each_row) {
    each_row([&](std::int64_t first, std::int64_t to) {
      read_elements(from, first, dim, distinct.dtype(), distinct.mutable_data() + to * width);
    });
  });
}

}  // namespace tensorhold
