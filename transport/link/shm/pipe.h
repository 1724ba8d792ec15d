// Frames in one direction, through a ring of bytes that two processes share. No system call is made here.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "core/async/executor.h"
#include "transport/link/link.h"

namespace tensorhold {

// Note [Pipe]
// The ring carries a stream of bytes: for each frame its FrameSizes, its header and its payload. A frame that
// is larger than the ring passes through in pieces.
//
// The peer can write anything to the shared memory at any time. So each end keeps its own position in private
// memory, reads the peer's position once before it checks it, and parses only a private copy of the bytes.
//
// An end that wants to be woken sets its flag and then looks at the peer's position. An end that has moved
// its position then looks at the peer's flag. All four accesses are sequentially consistent, so at least one
// of the two ends sees what the other has done. Zeros are an empty pipe.
struct Pipe {
  static constexpr std::size_t kRingBytes = std::size_t{64} << 10;
  static constexpr std::size_t kCacheLinePair = 128;  // processors fetch lines two at a time

  alignas(kCacheLinePair) std::atomic<std::uint64_t> written;  // bytes, since the start
  alignas(kCacheLinePair) std::atomic<std::uint32_t> reader_sleeps;
  alignas(kCacheLinePair) std::atomic<std::uint64_t> read;
  std::atomic<std::uint32_t> writer_sleeps;
  std::atomic<std::uint32_t> opened;  // by the reader
  alignas(kCacheLinePair) std::array<std::byte, kRingBytes> ring;
};

// One thread at a time.
class PipeWriter {
 public:
  PipeWriter(Pipe& pipe, Task wake_reader) : pipe_(pipe), wake_reader_(std::move(wake_reader)) {}

  // As Link::queue(). False if the frame is lost, for its size or because the backlog is full.
  bool queue(std::span<const std::byte> header, const Buffer& payload);

  // Gives the reader all that fits. If a backlog remains, the reader wakes this end when it has made room.
  void flush();

  bool has_backlog() const { return !backlog_.empty(); }
  bool has_reader() const { return pipe_.opened != 0; }

 private:
  bool has_room(std::size_t bytes);
  void put(std::span<const std::byte> bytes);
  void publish();

  Pipe& pipe_;
  const Task wake_reader_;
  std::uint64_t written_ = 0;
  std::uint64_t published_ = 0;
  std::size_t room_ = Pipe::kRingBytes;  // at least this much is free

  std::deque<Buffer> backlog_;  // the part of the stream that has yet to enter the ring
  std::size_t backlog_bytes_ = 0;
};

// One thread at a time.
class PipeReader {
 public:
  PipeReader(Pipe& pipe, Task wake_writer) : pipe_(pipe), wake_writer_(std::move(wake_writer)) {}

  // The pipe seems empty until this is called.
  void open();
  bool is_open() const { return state_ == State::kOpen; }

  // Whether the writer has broken the rules. Nothing more is read then.
  bool is_spoiled() const { return state_ == State::kSpoiled; }

  // As the calls of Link and DialingLink. The frames do not refer to the shared memory.
  bool receive(std::vector<Frame>& frames);
  bool readable() const { return is_open() && (more_ || pipe_.written != read_); }
  bool arm();
  void disarm();

 private:
  enum class State : std::uint8_t { kUnopened, kOpen, kSpoiled };

  void copy_out();
  bool parse(std::vector<Frame>& frames);

  Pipe& pipe_;
  const Task wake_writer_;
  State state_ = State::kUnopened;
  std::uint64_t read_ = 0;

  std::vector<std::byte> inbox_;  // grows by what has arrived, never by what a size claims
  std::size_t parsed_ = 0;        // the bytes of the last batch, at the front of the inbox
  bool more_ = false;             // the last batch was full, so the inbox may have further frames
};

}  // namespace tensorhold
