#include "tensor/gpu/view.h"

#include "tensor/row_cursor.h"

namespace tensorhold {

GpuView GpuView::of(const Tensor& tensor, std::int64_t first) {
  GpuView view{.data = const_cast<std::byte*>(tensor.data()), .first = first, .dtype = tensor.dtype()};
  auto low_bits = reinterpret_cast<std::uintptr_t>(view.data);
  const RowCursor rows(tensor, 0);
  for (const RowCursor::Axis& axis : rows.axes()) {
    view.axes[view.rank++] = {axis.extent, axis.stride};
    low_bits |= static_cast<std::uintptr_t>(axis.stride);
  }
  if (tensor.size() == 1) view.axes[0].stride = static_cast<std::int64_t>(size_of(view.dtype));
  view.aligned = low_bits % size_of(view.dtype) == 0;
  return view;
}

}  // namespace tensorhold
