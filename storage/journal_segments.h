// A journal's files, as checksummed records of bytes. docs/formats.md specifies them.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/disk.h"
#include "transport/ids.h"

namespace tensorhold {

inline constexpr std::string_view kSegmentMark = "thjourn2";

std::string name_of_segment(std::uint64_t number);
std::vector<std::uint64_t> segment_numbers_in(Disk& disk, const std::string& folder);  // the oldest first

// Note [Pieces]
// A long entry must not keep others out of the journal while it is written. So its bytes go ahead in pieces,
// between which other records may come. They count only once the entry's own record names them.
struct Pieces {
  std::uint64_t id = 0;
  std::uint64_t count = 0;
};

// The body of an entry's record begins with the Pieces that come before its other bytes.
struct RecordHeader {
  enum Kind : std::uint32_t { kEntry = 0x7972746e, kPiece = 0x65636569 };  // "ntry", "iece"

  // The hash of the body comes first, so that it needs no lock.
  static std::uint64_t hash_of(std::span<const std::byte> body);
  std::uint64_t checksum_with(std::uint64_t body_hash) const;

  std::uint32_t bytes = 0;  // of the body
  std::uint32_t kind = 0;
  std::uint64_t number = 0;  // an entry's, or the id of a piece's Pieces
  HistoryId history = 0;     // of the state that an entry applies to
  std::uint64_t checksum = 0;
};

// Reads the entries that follow one, for as long as they are whole and in sequence. It takes any bytes.
// Damage ends the journal, and every other error of the disk is thrown.
class SegmentReader {
  struct Spot {
    std::uint64_t segment = 0;
    std::uint64_t offset = 0;  // of the body
    RecordHeader header;
  };

 public:
  // The bytes of an entry, or of some pieces. Good until the reader's next entry.
  class Bytes {
   public:
    std::uint64_t left() const { return left_; }
    void read(std::span<std::byte> into);  // throws kInvalidArgument beyond the end, and for damage
    std::uint64_t skip();                  // reads all that is left, and gives its size

   private:
    friend class SegmentReader;
    explicit Bytes(SegmentReader& reader) : reader_(&reader) {}

    SegmentReader* reader_;
    std::deque<Spot> pieces_;
    std::vector<std::byte> piece_;
    std::span<const std::byte> at_hand_;
    std::span<const std::byte> last_;
    std::uint64_t left_ = 0;
  };

  struct Entry {
    std::uint64_t number = 0;
    HistoryId history = 0;
    std::span<const std::byte> body;
  };

  // Where the record of an entry ends.
  struct End {
    std::uint64_t segment = 0;
    std::uint64_t offset = 0;
  };

  SegmentReader(Disk& disk, std::string folder, std::uint64_t last_entry);

  std::optional<Entry> next();
  End end() const { return {segment_, offset_}; }  // of the entry that next() gave last

  // These throw kInvalidArgument if a piece is missing. Each piece is given out once.
  Bytes bytes_of(const Entry& entry);
  Bytes bytes_of(Pieces pieces);

  // Reads the pieces so far that nobody has asked for, and gives their size. Throws as Bytes does.
  std::uint64_t check_other_pieces();

 private:
  bool open_next_segment();
  std::optional<Spot> next_record();
  std::span<const std::byte> window_on(std::uint64_t offset, std::size_t bytes);
  std::string path_of(std::uint64_t segment) const { return folder_ + "/" + name_of_segment(segment); }

  Disk& disk_;
  const std::string folder_;
  std::uint64_t last_entry_;
  std::deque<std::uint64_t> segments_to_come_;
  std::map<std::uint64_t, std::deque<Spot>> pieces_;  // by id

  std::uint64_t segment_ = 0;
  std::uint64_t size_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t window_offset_ = 0;
  std::vector<std::byte> window_;
};

}  // namespace tensorhold
