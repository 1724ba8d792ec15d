#include "client/tables/distinct_ids.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "tensor/cpu/simd.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

std::vector<std::int64_t> joined(std::span<const Tensor> given) {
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

// Shortens `ids` to their first appearances, and gives where each went. The table is never over half full,
// never grows and holds only indexes, which makes it several times quicker than a general hash map.
std::vector<std::uint32_t> remove_repeats(std::vector<std::int64_t>& ids) {
  constexpr std::uint32_t kFree = ~std::uint32_t{0};
  std::vector<std::uint32_t> table(std::bit_ceil(2 * ids.size()), kFree);
  const std::size_t mask = table.size() - 1;

  std::vector<std::uint32_t> places(ids.size());
  std::uint32_t distinct = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::int64_t id = ids[i];
    std::size_t at = PartitionMap::place_of(id) & mask;
    // A free entry stands for the next place, which has this id, so no branch has to guess whether it is new.
    ids[distinct] = id;
    while (ids[std::min(table[at], distinct)] != id) at = (at + 1) & mask;
    places[i] = table[at] = std::min(table[at], distinct);
    distinct += places[i] == distinct ? 1 : 0;
  }
  ids.resize(distinct);
  return places;
}

}  // namespace

DistinctIds::DistinctIds(std::span<const Tensor> given, const ClusterMap& map)
    : starts_(map.partitions().size() + 1) {
  std::vector<std::int64_t> ids = joined(given);
  places_ = remove_repeats(ids);

  // A counting sort by partition. `moves` has each id's partition at first, and then its new place.
  std::vector<std::uint32_t> moves(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    moves[i] = map.partitions().partition_of_row(ids[i]);
    ++starts_[moves[i] + 1];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());

  ids_ = Tensor::empty({std::ssize(ids)}, DType::kInt64);
  const std::span<std::int64_t> sorted = ids_.mutable_values<std::int64_t>();
  std::vector<std::int64_t> next = starts_;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    moves[i] = static_cast<std::uint32_t>(next[moves[i]]++);
    sorted[moves[i]] = ids[i];
  }
  ids_.freeze();
  for (std::uint32_t& place : places_) place = moves[place];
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
