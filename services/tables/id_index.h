// Row numbers by id, for all the rows of a table's shard.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "protocol/partition_map.h"
#include "services/tables/index_segment.h"

namespace tensorhold {

// Note [Index order]
// A segment lists its entries in the order of their starting positions. Inserting ids in that order, or
// erasing them in that order while others arrive, crowds one end of a segment, and probing then takes
// quadratic time. So that order must never reach a page, or the order in which rows are evicted.

// Extendible hashing. The index starts as one small segment, which doubles until it fills a huge page. From
// then on a full segment is split in two by its slots. So a small table stays small, the look-ups in a large
// one need few TLB entries, and growth moves one huge page of entries at a time.
class IdIndex {
 public:
  IdIndex();

  // Sets `rows` to those of `ids`, or to kNoRow.
  void find(std::span<const std::int64_t> ids, std::span<RowNumber> rows) const;

  // Gives the id's row, which is `row` unless it had one. With `may_cram`, a segment that has no room to grow
  // takes some more ids, at the cost of longer runs. Throws kResourceExhausted, changing nothing.
  RowNumber insert(std::int64_t id, RowNumber row, bool may_cram = false);

  // Gives the row that the id had, or kNoRow.
  RowNumber erase(std::int64_t id);

  // In the segment that has `place`: gives each id the row `new_number(its row)`, and frees the room that
  // fewer ids no longer need. Gives the first place of the next segment, if there is one.
  std::optional<std::uint64_t> renumber(std::uint64_t place,
                                        const std::function<RowNumber(RowNumber)>& new_number);

  // In the order of their slots, starting with the segment that has `place`. Good until the next insert() or
  // renumber().
  std::span<const IndexSegment> segments_from(std::uint64_t place) const {
    return std::span(segments_).subspan(number_of(place));
  }

  std::size_t bytes() const { return bytes_; }

  // The most that it takes once it has only so many of its ids, and has been renumbered.
  std::size_t bytes_for(std::size_t ids) const;

 private:
  std::size_t number_of(std::uint64_t place) const {
    return directory_[PartitionMap::slot_at(place) >> directory_shift_];
  }
  void resize(IndexSegment& segment, std::size_t bytes);
  void split(std::size_t number);

  std::vector<IndexSegment> segments_;
  std::size_t bytes_ = 0;

  // The segment of each run of 2^directory_shift_ slots. The runs are as long as the narrowest segment
  // allows, so that the entries in use take few cache lines.
  std::array<std::uint16_t, PartitionMap::kSlots> directory_{};
  int directory_shift_ = std::countr_zero(PartitionMap::kSlots);
};

}  // namespace tensorhold
