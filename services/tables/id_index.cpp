#include "services/tables/id_index.h"

#include <algorithm>

#include "core/memory_budget.h"

namespace tensorhold {
namespace {

bool has_room_for_object(std::uint64_t bytes) {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return !budget || budget->has_room_for_object(bytes);
}

bool is_full(const IndexSegment& segment) {
  return segment.size() >= segment.slots().most_ids_in(segment.bytes());
}

bool can_cram(const IndexSegment& segment) { return 16 * (segment.size() + 1) <= 15 * segment.capacity(); }

}  // namespace

IdIndex::IdIndex() : bytes_(SlotRange().segment_bytes_for(0)) { segments_.emplace_back(SlotRange(), bytes_); }

void IdIndex::find(std::span<const std::int64_t> ids, std::span<RowNumber> rows) const {
  struct Lookup {
    std::uint64_t place;
    const IndexSegment* segment;
  };
  // Each id is hashed and prefetched this many steps before it is looked up.
  constexpr std::size_t kAhead = 32;
  std::array<Lookup, kAhead> started{};
  for (std::size_t i = 0; i < ids.size() + kAhead; ++i) {
    Lookup& lookup = started[i % kAhead];
    if (i >= kAhead) rows[i - kAhead] = lookup.segment->find(lookup.place);
    if (i >= ids.size()) continue;
    lookup.place = PartitionMap::place_of(ids[i]);
    lookup.segment = &segments_[number_of(lookup.place)];
    lookup.segment->prefetch(lookup.place);
  }
}

RowNumber IdIndex::insert(std::int64_t id, RowNumber row, bool may_cram) {
  const std::uint64_t place = PartitionMap::place_of(id);
  // A split may leave all the ids in one half, which then has to grow again.
  while (true) {
    IndexSegment& segment = segments_[number_of(place)];
    if (!is_full(segment) || (may_cram && can_cram(segment) && !has_room_for_object(segment.bytes()))) {
      return segment.insert(place, row);
    }
    require_room_for_object(segment.bytes());
    const BudgetScope granted(MemoryBudget::stretched());  // the old segment is about to be freed
    const std::size_t larger = segment.slots().segment_bytes_for(segment.size() + 1);
    larger > segment.bytes() ? resize(segment, larger) : split(number_of(place));
  }
}

RowNumber IdIndex::erase(std::int64_t id) {
  const std::uint64_t place = PartitionMap::place_of(id);
  return segments_[number_of(place)].erase(place);
}

std::optional<std::uint64_t> IdIndex::renumber(std::uint64_t place,
                                               const std::function<RowNumber(RowNumber)>& new_number) {
  const BudgetScope granted(MemoryBudget::stretched());  // the new segment replaces a larger one
  IndexSegment& segment = segments_[number_of(place)];
  segment.renumber(new_number);
  const std::size_t enough = segment.slots().segment_bytes_for(segment.size());
  if (enough < segment.bytes()) resize(segment, enough);
  return segment.place_after();
}

std::size_t IdIndex::bytes_for(std::size_t ids) const {
  return std::min(bytes_,
                  segments_.size() * SlotRange::kLeastSegmentBytes + ids * 2 * SlotRange::kLeastBytesPerId);
}

void IdIndex::resize(IndexSegment& segment, std::size_t bytes) {
  IndexSegment resized(segment.slots(), bytes);
  segment.for_each([&](std::uint64_t place, RowNumber row) { resized.insert(place, row); });
  bytes_ = bytes_ - segment.bytes() + bytes;
  segment = std::move(resized);
}

void IdIndex::split(std::size_t number) {
  segments_.reserve(segments_.size() + 1);
  const IndexSegment& whole = segments_[number];
  const auto [lower, upper] = whole.slots().halves();
  const auto half_of = [middle = upper.first](std::uint64_t place) -> std::size_t {
    return PartitionMap::slot_at(place) >= middle ? 1 : 0;
  };
  std::size_t upper_ids = 0;
  whole.for_each([&](std::uint64_t place, RowNumber) { upper_ids += half_of(place); });
  std::array halves = {IndexSegment(lower, lower.segment_bytes_for(whole.size() - upper_ids)),
                       IndexSegment(upper, upper.segment_bytes_for(upper_ids))};
  whole.for_each([&](std::uint64_t place, RowNumber row) { halves[half_of(place)].insert(place, row); });

  bytes_ = bytes_ - whole.bytes() + halves[0].bytes() + halves[1].bytes();
  segments_[number] = std::move(halves[1]);
  segments_.insert(segments_.begin() + static_cast<std::ptrdiff_t>(number), std::move(halves[0]));
  directory_shift_ = std::min(directory_shift_, std::countr_zero(lower.count));
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const SlotRange slots = segments_[i].slots();
    std::fill_n(directory_.begin() + (slots.first >> directory_shift_), slots.count >> directory_shift_,
                static_cast<std::uint16_t>(i));
  }
}

}  // namespace tensorhold
