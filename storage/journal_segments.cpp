#include "storage/journal_segments.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "core/text.h"
#include "storage/data_folder.h"

namespace tensorhold {
namespace {

constexpr std::string_view kSegmentSuffix = ".journal";

bool is_sound(const RecordHeader& header, std::span<const std::byte> body) {
  return header.checksum_with(RecordHeader::hash_of(body)) == header.checksum;
}

}  // namespace

std::string name_of_segment(std::uint64_t number) {
  return name_of_checkpoint(number).append(kSegmentSuffix);
}

std::vector<std::uint64_t> segment_numbers_in(Disk& disk, const std::string& folder) {
  std::vector<std::uint64_t> numbers;
  for (std::string_view name : disk.list(folder)) {
    if (!name.ends_with(kSegmentSuffix)) continue;
    name.remove_suffix(kSegmentSuffix.size());
    if (const std::optional<std::uint64_t> number = number_of_checkpoint(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::uint64_t RecordHeader::hash_of(std::span<const std::byte> body) {
  return XXH3_64bits(body.data(), body.size());
}

std::uint64_t RecordHeader::checksum_with(std::uint64_t body_hash) const {
  return XXH3_64bits_withSeed(this, offsetof(RecordHeader, checksum), body_hash);
}

SegmentReader::SegmentReader(Disk& disk, std::string folder, std::uint64_t last_entry)
    : disk_(disk), folder_(std::move(folder)), last_entry_(last_entry) {
  std::ranges::copy(segment_numbers_in(disk_, folder_), std::back_inserter(segments_to_come_));
}

// A segment may end in a torn write, after which the next one goes on. So only a gap ends the journal.
std::optional<SegmentReader::Entry> SegmentReader::next() {
  for (;;) {
    const std::optional<Spot> spot = next_record();
    if (!spot) {
      if (!open_next_segment()) return std::nullopt;
    } else if (const RecordHeader& header = spot->header; header.kind == RecordHeader::kPiece) {
      pieces_[header.number].push_back(*spot);
    } else if (header.number > last_entry_) {
      const std::span<const std::byte> body = window_on(spot->offset, header.bytes);
      if (!is_sound(header, body)) {
        offset_ = size_;
        continue;
      }
      if (header.number != last_entry_ + 1) return std::nullopt;
      return Entry{++last_entry_, header.history, body};
    }
  }
}

bool SegmentReader::open_next_segment() {
  if (segments_to_come_.empty()) return false;
  segment_ = segments_to_come_.front();
  segments_to_come_.pop_front();
  window_.clear();
  offset_ = size_ = disk_.size_of(path_of(segment_));
  const auto mark = std::as_bytes(std::span(kSegmentMark));
  if (size_ >= mark.size() && std::ranges::equal(window_on(0, mark.size()), mark)) offset_ = mark.size();
  return true;
}

// Nothing if the rest of the segment is not a whole record.
std::optional<SegmentReader::Spot> SegmentReader::next_record() {
  Spot spot{segment_, offset_ + sizeof(RecordHeader)};
  if (spot.offset > size_) return std::nullopt;
  std::memcpy(static_cast<void*>(&spot.header), window_on(offset_, sizeof spot.header).data(),
              sizeof spot.header);
  const bool is_known = spot.header.kind == RecordHeader::kEntry || spot.header.kind == RecordHeader::kPiece;
  if (!is_known || spot.header.bytes > size_ - spot.offset) return std::nullopt;
  offset_ = spot.offset + spot.header.bytes;
  return spot;
}

std::span<const std::byte> SegmentReader::window_on(std::uint64_t offset, std::size_t bytes) {
  constexpr std::uint64_t kReadAhead = std::uint64_t{64} << 10;
  if (offset < window_offset_ || offset + bytes > window_offset_ + window_.size()) {
    window_offset_ = offset;
    window_.resize(std::min(bytes + kReadAhead, size_ - offset));
    disk_.read(path_of(segment_), offset, window_);
  }
  return std::span(window_).subspan(offset - window_offset_, bytes);
}

SegmentReader::Bytes SegmentReader::bytes_of(Pieces pieces) {
  Bytes bytes(*this);
  if (auto found = pieces_.extract(pieces.id)) bytes.pieces_ = std::move(found.mapped());
  if (bytes.pieces_.size() != pieces.count) throw invalid_argument("a piece of it is missing");
  for (const Spot& piece : bytes.pieces_) bytes.left_ += piece.header.bytes;
  return bytes;
}

SegmentReader::Bytes SegmentReader::bytes_of(const Entry& entry) {
  Pieces ahead;
  if (entry.body.size() < sizeof ahead) throw invalid_argument("it is too short");
  std::memcpy(static_cast<void*>(&ahead), entry.body.data(), sizeof ahead);
  Bytes bytes = bytes_of(ahead);
  bytes.last_ = entry.body.subspan(sizeof ahead);
  bytes.left_ += bytes.last_.size();
  return bytes;
}

std::uint64_t SegmentReader::check_other_pieces() {
  std::uint64_t bytes = 0;
  while (!pieces_.empty())
    bytes += bytes_of(Pieces{pieces_.begin()->first, pieces_.begin()->second.size()}).skip();
  return bytes;
}

std::uint64_t SegmentReader::Bytes::skip() {
  const std::uint64_t bytes = left_;
  std::vector<std::byte> some(std::min<std::uint64_t>(left_, 1 << 16));
  while (left_ > 0) read(std::span(some).first(std::min<std::uint64_t>(left_, some.size())));
  return bytes;
}

void SegmentReader::Bytes::read(std::span<std::byte> into) {
  if (into.size() > left_) throw invalid_argument("it is too short");
  left_ -= into.size();
  while (!into.empty()) {
    if (at_hand_.empty() && pieces_.empty()) {
      at_hand_ = last_;
    } else if (at_hand_.empty()) {
      const Spot spot = pieces_.front();
      pieces_.pop_front();
      piece_.resize(spot.header.bytes);
      reader_->disk_.read(reader_->path_of(spot.segment), spot.offset, piece_);
      if (!is_sound(spot.header, piece_)) throw invalid_argument("a piece of it has a wrong checksum");
      at_hand_ = piece_;
    }
    const std::size_t size = std::min(into.size(), at_hand_.size());
    std::ranges::copy(at_hand_.first(size), into.begin());
    at_hand_ = at_hand_.subspan(size);
    into = into.subspan(size);
  }
}

}  // namespace tensorhold
