// Reads an owner's named objects out, a page at a time, while requests on them go on.
#pragma once

#include <deque>
#include <memory>
#include <variant>

#include "archive/page.h"
#include "archive/record.h"
#include "services/params/directory.h"

namespace tensorhold {

// Note [Pages in turns]
// Each page takes one turn in its part's line. A table's rows are copied in it, so a row and its optimizer
// state are of one moment. A set's slices are only pinned, as by a pull, so a slice is of one moment too, and
// is copied only if a push comes before it has been written. Where there is no room for that copy, the turn
// lasts instead: a checkpoint may delay a push, and never fails one.
//
// Confined to the loop.
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  using Item = std::variant<std::monostate, Record, Page>;

  // Of the objects that have `names`, or of all. `with_rounds` is for an owner that takes no more pushes.
  Capture(HostPtr host, const PartStore& parts, const Directory& directory,
          const std::vector<std::string>& names, bool with_rounds);

  // Each object's record, and then its pages; nothing at the end. One call at a time.
  Future<Item> next();

 private:
  Future<> begin_part(SetId id);
  void begin_publication(const std::string& name);
  Future<> take_slices(Turn turn);
  Future<> take_rows(Turn turn);

  HostPtr host_;
  const PartStore& parts_;
  const Directory& directory_;
  const bool with_rounds_;
  const std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  std::deque<SetId> parts_to_come_;
  std::deque<std::string> publications_to_come_;
  std::deque<Item> ready_;

  // The part that is under way. A restore may give its entry another, which does not concern us.
  std::shared_ptr<PartStore::Entry> entry_;
  std::shared_ptr<const Part> part_;
  std::shared_ptr<const Shard> shard_;
  Time began_;
  std::uint32_t next_slice_ = 0;
  std::optional<std::uint64_t> next_place_;
  std::size_t next_counts_ = 0;
  std::optional<Turn> long_turn_;
};

}  // namespace tensorhold
