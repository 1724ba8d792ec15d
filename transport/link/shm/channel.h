// One connection through shared memory: a pipe each way, and a Unix socket to sleep on.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/io/descriptor.h"
#include "tensor/cpu/shared_region.h"
#include "transport/link/polling.h"
#include "transport/link/shm/pipe.h"

namespace tensorhold {

// The socket carries no frames. A byte on it wakes the other end, and its end tells that the peer has gone,
// even by kill -9. An eventfd would not tell that, and the peer could make a write to it block.
//
// The client makes the memory and the socket, and so pays for them. One thread at a time.
class ShmChannel {
 public:
  // The client's end, whose other end goes with `token` to the owner's drop box. Its socket stays in
  // `watched`, under `tag`. Null if the system or the drop box has no room.
  static std::unique_ptr<ShmChannel> offer(std::uint64_t drop_box, std::uint64_t token,
                                           const PollSet& watched, std::uint32_t tag);

  // The owner's end, from the descriptors that came with the token. Null unless they are sound.
  static std::unique_ptr<ShmChannel> accept(std::span<Descriptor> files, const PollSet& watched,
                                            std::uint32_t tag);

  ShmChannel(const ShmChannel&) = delete;
  ShmChannel& operator=(const ShmChannel&) = delete;
  ~ShmChannel();

  // Nothing is received before open().
  void open() { in_.open(); }
  bool is_open() const { return in_.is_open(); }
  bool is_open_at_peer() const { return out_.has_reader(); }

  // Whether nothing more will come: the peer has gone and its last frames are read, or it has spoiled the
  // pipe.
  bool ended() const { return in_.is_spoiled() || (hung_up_ && !in_.readable()); }

  // As the calls of Link and DialingLink. A channel that has ended counts as readable, so that its user comes
  // to look.
  bool queue(std::span<const std::byte> header, const Buffer& payload) { return out_.queue(header, payload); }
  void flush() { out_.flush(); }
  bool receive(std::vector<Frame>& frames) { return readable() && in_.receive(frames); }
  bool readable();
  bool arm() { return in_.arm() && !ended(); }
  void disarm() { in_.disarm(); }

  // False if the signal was not this channel's.
  bool on_signal();

 private:
  enum Side : std::uint8_t { kClient, kOwner };

  static std::unique_ptr<ShmChannel> make(Side side, std::shared_ptr<cpu::SharedRegion> memory,
                                          Descriptor socket, const PollSet& watched, std::uint32_t tag);
  ShmChannel(Side side, std::shared_ptr<cpu::SharedRegion> memory, Descriptor socket, const PollSet& watched);
  void wake_peer() const;

  const std::shared_ptr<cpu::SharedRegion> memory_;
  const Descriptor socket_;
  const PollSet& watched_;
  PipeWriter out_;
  PipeReader in_;
  bool hung_up_ = false;
};

}  // namespace tensorhold
