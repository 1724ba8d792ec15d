#include "protocol/versions/patch.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <future>

#include "core/integers.h"
#include "core/process.h"

namespace tensorhold {
namespace {

using PatchWord = std::uint16_t;

constexpr std::size_t kSegmentWords = std::size_t{1} << 16;
constexpr std::size_t kSegmentBytes = kSegmentWords * sizeof(PatchWord);

struct SegmentHeader {
  std::uint64_t checksum = 0;
  std::uint64_t count = 0;
};

std::size_t segment_size(std::uint64_t count) { return sizeof(SegmentHeader) + (count + 1) / 2 * 8; }

// Up to sizeof(T) bytes, since the last word may be cut short.
template <class T>
T load_at(std::span<const std::byte> bytes, std::size_t offset) {
  T value{};
  if (offset + sizeof value <= bytes.size()) {
    std::memcpy(&value, bytes.data() + offset, sizeof value);
  } else {
    std::memcpy(&value, bytes.data() + offset, bytes.size() - offset);
  }
  return value;
}

class PatchWriter {
 public:
  explicit PatchWriter(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  // False if the patch is then too long.
  bool add(std::span<const std::byte> segment, const std::vector<PatchWord>& places) {
    const SegmentHeader header{XXH3_64bits(segment.data(), segment.size()), places.size()};
    const auto header_words = std::bit_cast<std::array<PatchWord, sizeof header / sizeof(PatchWord)>>(header);
    const std::size_t end = words_.size() + segment_size(places.size()) / sizeof(PatchWord);
    words_.insert(words_.end(), header_words.begin(), header_words.end());
    words_.insert(words_.end(), places.begin(), places.end());
    for (const PatchWord place : places)
      words_.push_back(load_at<PatchWord>(segment, place * sizeof(PatchWord)));
    words_.resize(end);
    return words_.size() * sizeof(PatchWord) <= most_bytes_;
  }

  Tensor finish() const {
    Tensor patch =
        Tensor::empty({static_cast<std::int64_t>(words_.size() * sizeof(PatchWord))}, DType::kUInt8);
    std::memcpy(patch.mutable_data(), words_.data(), patch.bytes());
    patch.freeze();
    return patch;
  }

 private:
  std::size_t most_bytes_;
  std::vector<PatchWord> words_;
};

class PatchReader {
 public:
  struct Segment {
    std::uint64_t checksum = 0;
    std::span<const PatchWord> places;
    std::span<const PatchWord> values;
  };

  explicit PatchReader(const Tensor& patch) : rest_(patch.data(), patch.bytes()) {}

  // Empty at the end, and if the patch is cut short.
  std::optional<Segment> next() {
    if (rest_.size() < sizeof(SegmentHeader)) return std::nullopt;
    const auto checksum = load_at<std::uint64_t>(rest_, 0);
    const auto count = load_at<std::uint64_t>(rest_, sizeof checksum);
    if (count > kSegmentWords || segment_size(count) > rest_.size()) return std::nullopt;
    const auto* const words = reinterpret_cast<const PatchWord*>(rest_.data() + sizeof(SegmentHeader));
    rest_ = rest_.subspan(segment_size(count));
    return Segment{checksum, {words, count}, {words + count, count}};
  }

 private:
  std::span<const std::byte> rest_;
};

// Spares the comparison of a model in which everything changes.
bool seems_rewritten(std::span<const std::byte> before, std::span<const std::byte> after) {
  constexpr std::size_t kSamples = 256;
  const std::size_t words = after.size() / sizeof(PatchWord);
  std::size_t changed = 0;
  for (std::size_t i = 0; words > 0 && i < kSamples; ++i) {
    const std::size_t offset = mixed(i) % words * sizeof(PatchWord);  // even steps could all hit one column
    changed += load_at<PatchWord>(before, offset) != load_at<PatchWord>(after, offset) ? 1 : 0;
  }
  return changed > kSamples * 3 / 4;
}

// The words of the part that any step sets, in order.
std::vector<std::uint64_t> words_set_by(std::span<const Tensor> steps) {
  std::vector<std::uint64_t> words;
  for (const Tensor& step : steps) {
    const std::ptrdiff_t earlier = std::ssize(words);
    PatchReader reader(step);
    for (std::uint64_t first = 0; const auto segment = reader.next(); first += kSegmentWords) {
      for (const PatchWord place : segment->places) words.push_back(first + place);
    }
    std::inplace_merge(words.begin(), words.begin() + earlier, words.end());
  }
  return words;
}

// Calls visit(offset, elements) for each stretch of a view whose elements touch, in order.
template <class F>
void for_each_row(const PartView& view, std::size_t axis, std::uint64_t offset, F& visit) {
  if (axis == view.shape.size()) return visit(offset, 1);
  const auto extent = static_cast<std::uint64_t>(view.shape[axis]);
  const auto stride = static_cast<std::uint64_t>(view.strides[axis]);
  if (axis + 1 == view.shape.size() && stride == size_of(view.dtype)) return visit(offset, extent);
  for (std::uint64_t i = 0; i < extent; ++i) for_each_row(view, axis + 1, offset + i * stride, visit);
}

// By word of the payload of `views`: whether it comes from any of the part's words `changed`.
std::vector<std::uint64_t> bitmap_for(const std::vector<PartView>& views,
                                      const std::vector<std::uint64_t>& changed,
                                      std::uint64_t payload_bytes) {
  std::vector<std::uint64_t> bits((payload_bytes + kSegmentBytes - 1) / kSegmentBytes * (kSegmentWords / 64));
  std::uint64_t at = 0;
  for (const PartView& view : views) {
    const std::size_t width = size_of(view.dtype);
    const std::size_t sent_width = size_of(view.travels_as);
    at += -at % Payload::kAlignment;
    auto mark_row = [&](std::uint64_t start, std::uint64_t elements) {
      const std::uint64_t end = start + elements * width;
      for (auto word = std::ranges::lower_bound(changed, start / 2); word != changed.end() && *word * 2 < end;
           ++word) {
        const std::uint64_t first = (std::max(*word * 2, start) - start) / width;
        const std::uint64_t last = (std::min(*word * 2 + 1, end - 1) - start) / width;
        for (std::uint64_t sent = (at + first * sent_width) / 2; sent * 2 < at + (last + 1) * sent_width;
             ++sent)
          bits[sent / 64] |= std::uint64_t{1} << sent % 64;
      }
      at += elements * sent_width;
    };
    for_each_row(view, 0, view.offset, mark_row);
  }
  return bits;
}

// One segment of a payload: in place if it lies so, and else as a copy in `scratch`.
std::span<const std::byte> segment_of(const Payload& payload, std::uint64_t offset,
                                      std::vector<std::byte>& scratch) {
  const std::size_t size = std::min<std::uint64_t>(kSegmentBytes, payload.bytes() - offset);
  if (const std::span<const std::byte> stored = payload.as_stored(offset, size); !stored.empty())
    return stored;
  scratch.resize(size);
  payload.read(offset, scratch);
  return scratch;
}

bool apply_segment(const PatchReader::Segment& changes, const Payload& sink, std::uint64_t start,
                   std::vector<std::byte>& scratch) {
  const std::span<const std::byte> segment = segment_of(sink, start, scratch);
  auto* const bytes = const_cast<std::byte*>(segment.data());  // a sink's tensors are writable
  for (std::size_t i = 0; i < changes.places.size(); ++i) {
    const std::size_t offset = changes.places[i] * sizeof(PatchWord);
    if (offset + sizeof(PatchWord) <= segment.size()) {
      std::memcpy(bytes + offset, &changes.values[i], sizeof(PatchWord));
    } else if (offset < segment.size()) {
      bytes[offset] = static_cast<std::byte>(changes.values[i]);
    }
  }
  if (XXH3_64bits(bytes, segment.size()) != changes.checksum) return false;
  // All of it, since a tensor of a wider dtype may have had other values that round to the same.
  if (bytes == scratch.data()) sink.write(start, scratch);
  return true;
}

}  // namespace

std::optional<Tensor> patch_between(const Tensor& before, const Tensor& after) {
  const std::span old_bytes(before.data(), before.bytes());
  const std::span new_bytes(after.data(), after.bytes());
  if (seems_rewritten(old_bytes, new_bytes)) return std::nullopt;
  PatchWriter patch(new_bytes.size() / 4);
  std::vector<PatchWord> places;
  for (std::size_t start = 0; start < new_bytes.size(); start += kSegmentBytes, places.clear()) {
    const auto segment = new_bytes.subspan(start, std::min(kSegmentBytes, new_bytes.size() - start));
    for (std::size_t offset = 0; offset < segment.size(); offset += sizeof(std::uint64_t)) {
      std::uint64_t difference =
          load_at<std::uint64_t>(old_bytes, start + offset) ^ load_at<std::uint64_t>(segment, offset);
      while (difference != 0) {
        const int word = std::countr_zero(difference) / 16;
        places.push_back(static_cast<PatchWord>(offset / sizeof(PatchWord) + word));
        difference &= ~(std::uint64_t{0xFFFF} << (16 * word));
      }
    }
    if (!patch.add(segment, places)) return std::nullopt;
  }
  return patch.finish();
}

std::optional<Tensor> patch_for_views(const Tensor& part, const std::vector<PartView>& views,
                                      std::span<const Tensor> steps) {
  const Payload payload = select_views(part, views);
  const bool is_all = views.size() == 1 && payload.as_stored(0, payload.bytes()).size() == part.bytes();
  if (is_all && steps.size() == 1) return steps.front();
  if (payload.bytes() == 0 || payload.bytes() / 16 > part.bytes()) return std::nullopt;

  const std::vector<std::uint64_t> bits = bitmap_for(views, words_set_by(steps), payload.bytes());
  PatchWriter patch(payload.bytes() / 2);
  std::vector<PatchWord> places;
  std::vector<std::byte> scratch;
  for (std::uint64_t start = 0; start < payload.bytes(); start += kSegmentBytes, places.clear()) {
    for (std::size_t first = 0; first < kSegmentWords; first += 64) {
      for (std::uint64_t left = bits[(start / sizeof(PatchWord) + first) / 64]; left != 0; left &= left - 1)
        places.push_back(static_cast<PatchWord>(first + std::countr_zero(left)));
    }
    if (!patch.add(segment_of(payload, start, scratch), places)) return std::nullopt;
  }
  return patch.finish();
}

// Every byte has to be read for its checksum, and one core cannot keep memory busy.
bool apply_patch(const Tensor& patch, const Payload& sink) {
  constexpr std::size_t kSegmentsPerThread = 32;
  constexpr int kMostThreads = 4;
  std::vector<PatchReader::Segment> segments;
  for (PatchReader reader(patch); const auto segment = reader.next();) segments.push_back(*segment);
  if (segments.size() != (sink.bytes() + kSegmentBytes - 1) / kSegmentBytes) return false;

  std::atomic<std::size_t> next = 0;
  const auto apply_some = [&] {
    std::vector<std::byte> scratch;
    for (std::size_t i = next++; i < segments.size(); i = next++) {
      if (!apply_segment(segments[i], sink, i * kSegmentBytes, scratch)) return false;
    }
    return true;
  };
  static const std::size_t kThreads = static_cast<std::size_t>(std::min(core_count(), kMostThreads));
  std::vector<std::future<bool>> helpers;
  while (helpers.size() + 1 < std::min(segments.size() / kSegmentsPerThread, kThreads))
    helpers.push_back(std::async(apply_some));
  bool is_right = apply_some();
  for (std::future<bool>& helper : helpers) is_right &= helper.get();
  return is_right;
}

}  // namespace tensorhold
