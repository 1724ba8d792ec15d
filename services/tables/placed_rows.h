// A table's rows in the order of their places, which is the one that pages have. See Note [Index order].
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "services/tables/index_segment.h"

namespace tensorhold {

struct PlacedRow {
  std::uint64_t place;
  RowNumber row;
};

// The first `count` rows of `segments` from the place `cursor` on that are `wanted`.
template <class F>
std::vector<PlacedRow> first_rows(std::span<const IndexSegment> segments, std::uint64_t cursor,
                                  std::size_t count, F wanted) {
  std::vector<PlacedRow> found;
  std::uint64_t reach = ~cursor;  // how far beyond the cursor a row may lie, and still be among them
  const auto drop_surplus = [&] {
    const auto last = found.begin() + static_cast<std::ptrdiff_t>(count - 1);
    std::ranges::nth_element(found, last, {}, &PlacedRow::place);
    reach = last->place - cursor;
    found.resize(count);
  };
  for (const IndexSegment& segment : segments) {
    if (found.size() >= count) break;
    segment.for_each([&](std::uint64_t place, RowNumber row) {
      if (place - cursor > reach || !wanted(row)) return;  // a place before the cursor wraps around
      found.push_back({place, row});
      if (found.size() == 2 * count) drop_surplus();
    });
  }
  if (found.size() > count) drop_surplus();
  std::ranges::sort(found, {}, &PlacedRow::place);
  return found;
}

}  // namespace tensorhold
