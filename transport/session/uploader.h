// What a client sends under one lease: its requests, a chunk at a time, and the notices between them.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "transport/payload/region_exporter.h"
#include "transport/session/pending.h"
#include "transport/session/reliable_stream.h"
#include "transport/session/request_queue.h"

namespace tensorhold {

// Requests go in the order of their ids, and each goes whole before the next begins. The calls that send put
// one packet into the stream, which must have room.
class Uploader {
 public:
  // The stream and the exporter are the lease's. `exporter` is null if no memory is shared.
  Uploader(const Welcome& welcome, const FlowLimits& limits, ReliableStream& stream, RegionExporter* exporter,
           BufferPool& pool);

  // Tells the owner to drop what it keeps for the request.
  void forget(RequestId id, bool awaits_reply = false) { forgets_.push_back({id, awaits_reply}); }
  bool has_forgets() const { return !forgets_.empty(); }

  // Sends a notice about shared memory or a forget, which overtake requests. False if there is none.
  bool send_notice(SessionEffects& out);

  // The request whose turn it is, or null if all are sent.
  Pending* next_in(const RequestQueue& requests) const;

  // False while the request's late contents have not come. Throws if the request can never go.
  bool has_contents(Pending& pending, SessionEffects& out) const;

  // Sends the request's next packet. False if that must wait, and there is no notice to send in the meantime.
  // Throws if the request can never go.
  bool send_packet(Pending& pending, Time now, SessionEffects& out);

  // The copy that send_packet() handed out has been made, maybe under an earlier lease. See Note [Copies].
  void on_copied(const Pending& pending);

  // For a request that was sent under this lease, at least in part. cancel() is for one that is given up.
  void cancel(const Pending& pending);
  void on_finished(const Pending& pending);

 private:
  struct Staged {
    RequestId request = 0;
    Packet chunk;
    bool copied = false;
  };

  std::optional<Packet> next_chunk(Pending& pending, Time now, SessionEffects& out);
  bool may_start(Pending& pending, Time now);
  std::size_t next_size(const Pending& pending) const;
  std::optional<Packet> stage(Pending& pending, SessionEffects& out);
  void send(Packet packet, SessionEffects& out);

  ReliableStream& stream_;
  RegionExporter* const exporter_;
  BufferPool& pool_;
  const std::size_t chunk_bytes_;
  const std::size_t min_staged_bytes_;  // a smaller chunk is copied at once
  const std::uint64_t max_payload_bytes_;
  const std::uint64_t max_unapplied_bytes_;

  std::deque<Forget> forgets_;
  std::optional<Staged> staged_;
  RequestId last_started_ = 0;
  std::uint64_t unapplied_bytes_ = 0;  // of paced requests that are sent and not answered
};

}  // namespace tensorhold
