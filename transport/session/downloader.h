// What a client receives under one lease: replies, and their payloads a chunk at a time.
#pragma once

#include <optional>

#include "transport/payload/region_exporter.h"
#include "transport/session/pending.h"

namespace tensorhold {

// An owner sends one reply of many packets at a time, and replies of one packet overtake it.
class Downloader {
 public:
  // `exporter` is the lease's, or null if no memory is shared.
  Downloader(RegionExporter* exporter, BufferPool& pool) : exporter_(exporter), pool_(pool) {}

  // These two take a reply's first and later packets. They give true when its payload is whole, in
  // `pending.data` or in the sink. They throw if there is no memory for it, or a chunk does not fit.
  bool on_reply(Pending& pending, const Reply& reply, const Packet& packet, Time now);
  bool on_chunk(const Packet& packet);

  // The request whose reply has come in part, or null.
  Pending* under_way() const { return partial_ ? partial_->pending : nullptr; }

  // Call it before a request leaves the session.
  void cancel(const Pending& pending);

  // Drops the reply that has come in part. Its request gets its sink back, and so can go again.
  void break_off();

 private:
  struct Download {
    Pending* pending = nullptr;
    Arrival arrival;
    bool into_sink = false;
  };

  bool append(Download& download, const Packet& packet) const;

  RegionExporter* const exporter_;
  BufferPool& pool_;
  std::optional<Download> partial_;
};

}  // namespace tensorhold
