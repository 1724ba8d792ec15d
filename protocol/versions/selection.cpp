#include "protocol/versions/selection.h"

#include "core/fail.h"
#include "protocol/specs/set_keys.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

// Without axes of one element, and with rows that touch as one.
PartView simplified(PartView view) {
  Shape shape;
  Strides strides;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!shape.empty() && strides.back() == view.shape[axis] * view.strides[axis]) {
      shape.back() *= view.shape[axis];
      strides.back() = view.strides[axis];
    } else {
      shape.push_back(view.shape[axis]);
      strides.push_back(view.strides[axis]);
    }
  }
  view.shape = shape.empty() ? Shape{1} : std::move(shape);
  view.strides =
      strides.empty() ? Strides{static_cast<std::int64_t>(size_of(view.dtype))} : std::move(strides);
  return view;
}

// A part has the padding of a payload, so views that follow each other in it are also one run of the reply.
void append_view(PartView view, std::vector<PartView>& views) {
  if (view.is_dense() && view.dtype == view.travels_as)
    view = {.offset = view.offset, .shape = {static_cast<std::int64_t>(view.reach())}, .strides = {1}};
  const auto is_bytes = [](const PartView& each) {
    return each.dtype == DType::kUInt8 && each.is_dense() && each.offset % Payload::kAlignment == 0;
  };
  if (!views.empty() && is_bytes(view) && is_bytes(views.back())) {
    PartView& last = views.back();
    if (const std::uint64_t end = last.offset + last.reach();
        view.offset >= end && view.offset - end < Payload::kAlignment) {
      last.shape[0] = static_cast<std::int64_t>(view.offset - last.offset) + view.shape[0];
      return;
    }
  }
  views.push_back(std::move(view));
}

// Cuts a view of a stream into views that each lie in one part, and gives them to `take` in order.
template <class F>
void cut_at_parts(PartView view, std::uint64_t part_bytes, F& take) {
  while (view.shape[0] > 0) {
    PartView rows = view;
    rows.shape[0] = 1;
    const std::uint64_t room = part_bytes - view.offset % part_bytes;
    const auto stride = static_cast<std::uint64_t>(view.strides[0]);
    if (rows.reach() > room) {
      cut_at_parts(simplified(rows), part_bytes, take);
    } else {
      rows.shape[0] = std::min(view.shape[0], static_cast<std::int64_t>((room - rows.reach()) / stride + 1));
      take(simplified(rows));
    }
    view.shape[0] -= rows.shape[0];
    view.offset += static_cast<std::uint64_t>(rows.shape[0]) * stride;
  }
}

}  // namespace

std::uint64_t PartView::reach() const {
  std::uint64_t bytes = size_of(dtype);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    bytes += static_cast<std::uint64_t>((shape[axis] - 1) * strides[axis]);
  return bytes;
}

void order_block(const Outline& outline, const Outline::Piece& piece, const Box& box, DType dtype,
                 DType travels_as, const Tensor& to, PartOrders& orders) {
  PartView whole{piece.at, dtype, travels_as, box.extent, Strides(box.extent.size())};
  auto stride = static_cast<std::int64_t>(size_of(dtype));
  for (std::size_t axis = box.extent.size(); axis-- > 0; stride *= piece.box.extent[axis]) {
    whole.strides[axis] = stride;
    whole.offset += static_cast<std::uint64_t>(box.offset[axis] * stride);
  }
  const Outline::Stream& stream = outline.streams[piece.stream];
  auto take = [&, first = std::int64_t{0}](PartView view) mutable {
    PartOrder& order = orders[stream.part(view.offset / stream.part_bytes)];
    const std::int64_t count = element_count(view.shape);
    order.sink.add(to, first, count, travels_as);
    first += count;
    view.offset %= stream.part_bytes;
    append_view(std::move(view), order.views);
  };
  cut_at_parts(simplified(std::move(whole)), stream.part_bytes, take);
}

Tensor to_bytes(const std::vector<PartView>& views) {
  std::vector<std::int64_t> numbers;
  for (const PartView& view : views) {
    numbers.insert(numbers.end(),
                   {static_cast<std::int64_t>(view.offset), static_cast<std::int64_t>(view.dtype),
                    static_cast<std::int64_t>(view.travels_as), std::ssize(view.shape)});
    numbers.insert(numbers.end(), view.shape.begin(), view.shape.end());
    numbers.insert(numbers.end(), view.strides.begin(), view.strides.end());
  }
  Tensor bytes = Tensor::of(numbers);
  bytes.freeze();
  return bytes;
}

std::vector<PartView> read_views(const Tensor& bytes, std::uint64_t part_bytes) {
  std::span numbers(reinterpret_cast<const std::int64_t*>(bytes.data()),
                    bytes.bytes() / sizeof(std::int64_t));
  const auto size = static_cast<std::int64_t>(part_bytes);
  const auto outside = [] { return invalid_argument("it asks for bytes that the part does not have"); };
  const auto next = [&](std::int64_t least, std::int64_t most) {
    if (numbers.empty() || numbers.front() < least || numbers.front() > most) throw outside();
    return std::exchange(numbers, numbers.subspan(1)).front();
  };
  std::vector<PartView> views;
  while (!numbers.empty()) {
    PartView& view = views.emplace_back(PartView{
        static_cast<std::uint64_t>(next(0, size)), static_cast<DType>(next(0, kNumDTypes - 1)),
        static_cast<DType>(next(0, kNumDTypes - 1)), Shape(static_cast<std::size_t>(next(1, kMaxRank)))});
    for (std::int64_t& extent : view.shape) extent = next(1, size);
    for (const std::int64_t extent : view.shape)
      view.strides.push_back(next(1, size / std::max<std::int64_t>(extent - 1, 1) + 16));
    if (view.offset + view.reach() > part_bytes || element_count(view.shape) > size ||
        !interchangeable(view.dtype, view.travels_as))
      throw outside();
  }
  return views;
}

Payload select_views(const Tensor& part, const std::vector<PartView>& views) {
  const auto start = static_cast<std::size_t>(part.data() - part.storage()->data());
  Payload payload;
  for (const PartView& view : views) {
    Tensor elements = view.is_dense() ? Tensor(part.storage(), start + view.offset, view.dtype, view.shape)
                                      : Tensor::wrap(static_cast<const void*>(part.data() + view.offset),
                                                     view.dtype, view.shape, view.strides, part.storage());
    payload.add(std::move(elements), 0, element_count(view.shape), view.travels_as);
  }
  return payload;
}

}  // namespace tensorhold
