#include "tensor/elements.h"

#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "tensor/block_reader.h"
#include "tensor/cpu/convert.h"
#include "tensor/row_cursor.h"

namespace tensorhold {
namespace {

std::int64_t signed_size_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

template <std::size_t kSize>
void copy_each(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
               std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kSize);
}

void copy_row(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
              std::int64_t count, std::int64_t size) {
  if (from_stride == size && to_stride == size) {
    std::memcpy(to, from, static_cast<std::size_t>(count * size));
  } else {
    const auto copy = size == 1   ? copy_each<1>
                      : size == 2 ? copy_each<2>
                      : size == 4 ? copy_each<4>
                      : size == 8 ? copy_each<8>
                                  : copy_each<16>;
    copy(from, from_stride, to, to_stride, count);
  }
}

// The next `count` elements under `rows`, of `size` bytes each, to or from a plain array.
void gather(const std::byte* tensor, RowCursor& rows, std::int64_t count, std::int64_t size, std::byte* to) {
  for (std::int64_t done = 0; done < count;) {
    const RowCursor::Row row = rows.next(count - done);
    copy_row(tensor + row.offset, row.stride, to + done * size, size, row.count, size);
    done += row.count;
  }
}

void scatter(std::byte* tensor, RowCursor& rows, std::int64_t count, std::int64_t size,
             const std::byte* from) {
  for (std::int64_t done = 0; done < count;) {
    const RowCursor::Row row = rows.next(count - done);
    copy_row(from + done * size, size, tensor + row.offset, row.stride, row.count, size);
    done += row.count;
  }
}

bool are_finite_as_they_are(DType dtype, const std::byte* elements, std::int64_t count) {
  return dtype == DType::kFloat64 ? cpu::all_finite_as_float64(elements, count)
                                  : cpu::all_finite(dtype, elements, count);
}

}  // namespace

void check_run(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  if (first < 0 || count < 0 || count > tensor.size() - first) {
    throw invalid_argument("{} elements from {} on do not lie inside a tensor of shape {}", count, first,
                           to_string(tensor.shape()));
  }
}

void require_host(const Tensor& tensor) {
  if (tensor.device().is_host()) return;
  throw invalid_argument(
      "the elements of a tensor on '{}' are out of the host's reach; copy it to 'cpu' first",
      tensor.device().to_string());
}

void read_elements(const Tensor& from, std::int64_t first, std::int64_t count, DType dtype, std::byte* to) {
  require_host(from);
  check_run(from, first, count);
  const std::int64_t size = signed_size_of(from.dtype());
  const std::int64_t plain_size = signed_size_of(dtype);
  if (count == 0) return;
  if (from.contiguous()) return cpu::convert(from.dtype(), from.data() + first * size, dtype, to, count);

  RowCursor rows(from, first);
  if (dtype == from.dtype()) return gather(from.data(), rows, count, size, to);
  require_castable(from.dtype(), dtype);
  BlockBuffer staged;
  for_each_block(count, [&](std::int64_t done, std::int64_t length) {
    gather(from.data(), rows, length, size, staged.data());
    cpu::convert(from.dtype(), staged.data(), dtype, to + done * plain_size, length);
  });
}

void write_elements(const Tensor& to, std::int64_t first, std::int64_t count, DType dtype,
                    const std::byte* from) {
  require_host(to);
  check_run(to, first, count);
  std::byte* data = to.mutable_data();
  const std::int64_t size = signed_size_of(to.dtype());
  const std::int64_t plain_size = signed_size_of(dtype);
  if (count == 0) return;
  if (to.contiguous()) return cpu::convert(dtype, from, to.dtype(), data + first * size, count);

  RowCursor rows(to, first);
  if (dtype == to.dtype()) return scatter(data, rows, count, size, from);
  BlockBuffer staged;
  for_each_block(count, [&](std::int64_t done, std::int64_t length) {
    cpu::convert(dtype, from + done * plain_size, to.dtype(), staged.data(), length);
    scatter(data, rows, length, size, staged.data());
  });
}

bool all_finite(const Tensor& tensor, DType stored) {
  require_host(tensor);
  const DType dtype = tensor.dtype();
  if (!is_floating(dtype)) return true;
  const auto are_finite = [&](const std::byte* elements, std::int64_t count) {
    const bool wide = dtype == DType::kFloat64 && stored == DType::kFloat64;
    return wide ? cpu::all_finite_as_float64(elements, count) : cpu::all_finite(dtype, elements, count);
  };
  if (tensor.contiguous()) return are_finite(tensor.data(), tensor.size());

  BlockReader reader(tensor, dtype);
  bool finite = true;
  for_each_block(tensor.size(), [&](std::int64_t first, std::int64_t count) {
    finite = finite && are_finite(reader.read(first, count), count);
  });
  return finite;
}

bool elements_are_finite(const Tensor& tensor, std::int64_t first, std::int64_t count, DType dtype) {
  check_run(tensor, first, count);
  BlockReader reader(tensor, dtype);
  bool finite = true;
  for_each_block(count, [&](std::int64_t done, std::int64_t length) {
    finite = finite && are_finite_as_they_are(dtype, reader.read(first + done, length), length);
  });
  return finite;
}

bool read_finite_elements(const Tensor& from, std::int64_t first, std::int64_t count, DType dtype,
                          std::byte* to) {
  bool finite = true;
  for_each_block(count, [&](std::int64_t done, std::int64_t length) {
    std::byte* const block = to + done * signed_size_of(dtype);
    read_elements(from, first + done, length, dtype, block);
    finite = finite && are_finite_as_they_are(dtype, block, length);
  });
  return finite;
}

bool fits_in(const Tensor& tensor, DType dtype) {
  if (!is_floating(tensor.dtype()) || tensor.dtype() == dtype || dtype == DType::kFloat64) return true;
  BlockReader before(tensor, DType::kFloat64);
  BlockReader after(tensor, dtype);
  bool fits = true;
  for_each_block(tensor.size(), [&](std::int64_t first, std::int64_t count) {
    const std::byte* const cast = after.read(first, count);
    if (!fits || cpu::all_finite(dtype, cast, count)) return;
    const auto* const given = reinterpret_cast<const double*>(before.read(first, count));
    for (std::int64_t i = 0; fits && i < count; ++i) {
      fits = !std::isfinite(given[i]) || cpu::all_finite(dtype, cast + i * size_of(dtype), 1);
    }
  });
  return fits;
}

void require_numbers(std::string_view verb, DType dtype) {
  if (!is_opaque(dtype)) return;
  throw invalid_argument("cannot {} a {} tensor: that dtype is only stored and sent", verb, name_of(dtype));
}

void require_castable(DType from, DType to) {
  if (from == to || !(is_opaque(from) || is_opaque(to))) return;
  throw invalid_argument("cannot cast {} to {}: {} is only stored and sent", name_of(from), name_of(to),
                         name_of(is_opaque(from) ? from : to));
}

}  // namespace tensorhold
