// What a client receives under one lease: replies, and their payloads a chunk at a time.
#pragma once

#include <cstddef>

#include "transport/payload/region_exporter.h"
#include "transport/session/pending.h"
#include "transport/session/reliable_stream.h"

namespace tensorhold {

// An owner sends one reply of many packets at a time, and replies of one packet overtake it.
class Downloader {
 public:
  // The stream and the exporter are the lease's. `exporter` is null if no memory is shared.
  Downloader(const FlowLimits& limits, ReliableStream& stream, RegionExporter* exporter, BufferPool& pool)
      : stream_(stream), exporter_(exporter), pool_(pool), min_staged_bytes_(limits.min_placed_bytes) {}

  // These two take a reply's first and later packets. They give true when its payload is whole, in
  // `pending.data` or in the sink. They throw if there is no memory for it, or a chunk does not fit.
  bool on_reply(Pending& pending, const Reply& reply, const Packet& packet, Time now, SessionEffects& out);
  bool on_chunk(Pending& pending, const Packet& packet, SessionEffects& out);

  // The copy that one of those handed out has ended; see Note [Copies]. Gives true as they do.
  bool on_copied(const Pending& pending);

  // The request of which more chunks are to come, or null.
  Pending* under_way() const { return partial_; }

  // Whether the latest packet named a place in shared memory.
  bool was_placed() const { return was_placed_; }

  // Call it before a request leaves the session.
  void cancel(const Pending& pending);

 private:
  Buffer bytes_of(const Packet& packet) const;

  ReliableStream& stream_;
  RegionExporter* const exporter_;
  BufferPool& pool_;
  const std::size_t min_staged_bytes_;  // a smaller chunk is copied at once
  Pending* partial_ = nullptr;
  bool was_placed_ = false;
};

}  // namespace tensorhold
