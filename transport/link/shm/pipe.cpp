#include "transport/link/shm/pipe.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "transport/bounds.h"

namespace tensorhold {
namespace {

// Far above what the windows let a working peer have in flight.
constexpr std::size_t kMaxBacklogPieces = 32'768;
constexpr std::size_t kMaxBacklogBytes = 4 * kMaxFrameBytes;

// Below this, a copy of a payload is cheaper than a share in it.
constexpr std::size_t kMinKeptPayloadBytes = 4096;

constexpr std::size_t kMaxFramesPerRead = 64;

// An inbox that has grown beyond this is freed when it is empty, so that idle clients cost little.
constexpr std::size_t kMaxIdleInboxBytes = std::size_t{16} << 10;

// True for one caller only, so that a sleeper is woken once.
bool take_flag(std::atomic<std::uint32_t>& flag) { return flag != 0 && flag.exchange(0) != 0; }

Buffer joined(std::initializer_list<std::span<const std::byte>> parts) {
  std::size_t size = 0;
  for (const std::span<const std::byte> part : parts) size += part.size();
  const auto copy = std::make_shared_for_overwrite<std::byte[]>(size);  // NOLINT(*-avoid-c-arrays)
  std::byte* end = copy.get();
  for (const std::span<const std::byte> part : parts)
    end = std::copy(part.data(), part.data() + part.size(), end);
  return {{copy.get(), size}, copy};
}

}  // namespace

// --- Writing ---

bool PipeWriter::queue(std::span<const std::byte> header, const Buffer& payload) {
  if (header.size() > kMaxFrameBytes || payload.bytes.size() > kMaxFrameBytes) return false;
  const FrameSizes sizes{static_cast<std::uint32_t>(header.size()),
                         static_cast<std::uint32_t>(payload.bytes.size())};
  const std::span<const std::byte> prefix = std::as_bytes(std::span(&sizes, 1));
  const std::size_t total = prefix.size() + header.size() + payload.bytes.size();
  const bool is_small = payload.bytes.size() < kMinKeptPayloadBytes;

  if (is_small && backlog_.empty() && has_room(total)) {
    put(prefix);
    put(header);
    put(payload.bytes);
    return true;
  }
  if (backlog_.size() >= kMaxBacklogPieces || backlog_bytes_ >= kMaxBacklogBytes) return false;
  backlog_.push_back(is_small ? joined({prefix, header, payload.bytes}) : joined({prefix, header}));
  if (!is_small) backlog_.push_back(payload);
  backlog_bytes_ += total;
  return true;
}

void PipeWriter::flush() {
  while (!backlog_.empty()) {
    if (!has_room(1)) {
      publish();
      pipe_.writer_sleeps = 1;
      if (!has_room(1)) return;
    }
    std::span<const std::byte>& rest = backlog_.front().bytes;
    const std::size_t size = std::min(rest.size(), room_);
    put(rest.first(size));
    backlog_bytes_ -= size;
    rest = rest.subspan(size);
    if (rest.empty()) backlog_.pop_front();
  }
  publish();
}

// Looks at the reader's position only if it must, since that takes a cache line from the reader's core.
bool PipeWriter::has_room(std::size_t bytes) {
  if (room_ < bytes)
    room_ = Pipe::kRingBytes - std::min<std::uint64_t>(written_ - pipe_.read, Pipe::kRingBytes);
  return room_ >= bytes;
}

void PipeWriter::put(std::span<const std::byte> bytes) {
  const std::size_t start = written_ % Pipe::kRingBytes;
  const std::size_t before_wrap = std::min(bytes.size(), Pipe::kRingBytes - start);
  std::copy_n(bytes.data(), before_wrap, pipe_.ring.data() + start);
  std::copy_n(bytes.data() + before_wrap, bytes.size() - before_wrap, pipe_.ring.data());
  written_ += bytes.size();
  room_ -= bytes.size();
}

void PipeWriter::publish() {
  if (published_ == written_) return;
  pipe_.written = published_ = written_;
  if (take_flag(pipe_.reader_sleeps)) wake_reader_();
}

// --- Reading ---

void PipeReader::open() {
  if (state_ != State::kUnopened) return;
  state_ = State::kOpen;
  pipe_.opened = 1;
}

bool PipeReader::receive(std::vector<Frame>& frames) {
  frames.clear();
  if (!readable()) return false;
  inbox_.erase(inbox_.begin(), inbox_.begin() + static_cast<std::ptrdiff_t>(std::exchange(parsed_, 0)));
  if (inbox_.empty() && inbox_.capacity() > kMaxIdleInboxBytes) inbox_ = std::vector<std::byte>();
  if (!more_) copy_out();
  while (frames.size() < kMaxFramesPerRead && parse(frames)) {
  }
  more_ = frames.size() == kMaxFramesPerRead;
  return !frames.empty();
}

void PipeReader::copy_out() {
  const std::uint64_t size = pipe_.written - read_;
  if (size > Pipe::kRingBytes) {
    state_ = State::kSpoiled;
    return;
  }
  const std::byte* const ring = pipe_.ring.data();
  const std::size_t start = read_ % Pipe::kRingBytes;
  const std::size_t before_wrap = std::min<std::size_t>(size, Pipe::kRingBytes - start);
  inbox_.insert(inbox_.end(), ring + start, ring + start + before_wrap);
  inbox_.insert(inbox_.end(), ring, ring + (size - before_wrap));
  pipe_.read = read_ += size;
  if (take_flag(pipe_.writer_sleeps)) wake_writer_();
}

// Appends the inbox's next frame, or gives false if that is not whole yet.
bool PipeReader::parse(std::vector<Frame>& frames) {
  std::span<const std::byte> rest = std::span(inbox_).subspan(parsed_);
  FrameSizes sizes{};
  if (rest.size() < sizeof sizes) return false;
  std::memcpy(&sizes, rest.data(), sizeof sizes);
  rest = rest.subspan(sizeof sizes);
  if (sizes.header == 0 || sizes.header > kMaxFrameBytes || sizes.payload > kMaxFrameBytes) {
    state_ = State::kSpoiled;
    return false;
  }
  if (rest.size() < sizes.header + sizes.payload) return false;
  frames.push_back({rest.first(sizes.header),
                    sizes.payload == 0 ? Buffer() : joined({rest.subspan(sizes.header, sizes.payload)})});
  parsed_ += sizeof sizes + sizes.header + sizes.payload;
  return true;
}

bool PipeReader::arm() {
  if (is_open() && pipe_.reader_sleeps == 0) pipe_.reader_sleeps = 1;
  return !readable();
}

void PipeReader::disarm() { pipe_.reader_sleeps.store(0, std::memory_order_relaxed); }

}  // namespace tensorhold
