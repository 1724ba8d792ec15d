// Which tensors a page of rows has, beside the ids and the weights.
#pragma once

#include <algorithm>

#include "storage/page.h"
#include "tensor/buffer_pool.h"

namespace tensorhold {

struct RowColumns {
  // With any content.
  RowPage make_page(std::int64_t rows, BufferPool& pool) const {
    const auto floats = [&](std::size_t width) {
      return pool.empty({rows, static_cast<std::int64_t>(width)}, DType::kFloat32);
    };
    const auto integers = [&] { return pool.empty({rows}, DType::kInt64); };
    RowPage page{integers(), floats(dim)};
    if (state_floats > 0) page.state = floats(state_floats);
    if (has_ages) page.ages = integers();
    if (has_usage) page.usage = integers();
    if (has_stamps) page.stamps = integers();
    return page;
  }

  // At most.
  std::size_t row_bytes() const { return (dim + state_floats) * sizeof(float) + 4 * sizeof(std::int64_t); }

  // How many rows take about as long as copying `bytes` does.
  std::size_t rows_in(std::size_t bytes) const {
    constexpr std::size_t kBytesPerLookUp = 64;
    return std::max<std::size_t>(bytes / ((dim + state_floats) * sizeof(float) + kBytesPerLookUp), 1);
  }

  std::size_t dim = 0;
  std::size_t state_floats = 0;
  bool has_ages = false;
  bool has_usage = false;
  bool has_stamps = false;
};

}  // namespace tensorhold
