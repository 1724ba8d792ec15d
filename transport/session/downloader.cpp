#include "transport/session/downloader.h"

#include <utility>

#include "core/fail.h"
#include "tensor/storage.h"
#include "transport/payload/arrival.h"

namespace tensorhold {

bool Downloader::on_reply(Pending& pending, const Reply& reply, const Packet& packet, Time now,
                          SessionEffects& out) {
  pending.reply = reply;
  if (reply.failure && pending.has_written) {
    pending.reply.failure = reply.failure->at(reply.failure->owner(), Outcome::kRan);
  }
  pending.answered = now;
  if (exporter_ != nullptr) exporter_->on_reply(reply, now);

  const bool fits = pending.sink && pending.sink->bytes() == reply.payload_bytes;
  pending.missed_sink = pending.sink && !fits;
  if (!fits) {
    pending.data = landing_buffer(reply.payload_bytes, pool_, reply.movable ? pending.device : Device());
    pending.sink = payload_over(pending.data);
  }
  if (packet.chunk_bytes() < reply.payload_bytes) partial_ = &pending;
  return on_chunk(pending, packet, out);
}

bool Downloader::on_chunk(Pending& pending, const Packet& packet, SessionEffects& out) {
  const Payload& sink = pending.sink.value();
  was_placed_ = packet.place && exporter_ != nullptr;
  const bool is_in_place = was_placed_ && packet.place->region == Place::kSink && !pending.data;
  Buffer chunk = is_in_place ? Buffer() : bytes_of(packet);
  const std::uint64_t size = is_in_place ? packet.place->bytes : chunk.bytes.size();
  sink.require_chunk(pending.received_bytes, size);
  const std::uint64_t offset = std::exchange(pending.received_bytes, pending.received_bytes + size);
  const bool is_last = pending.received_bytes == sink.bytes();
  if (is_last) cancel(pending);

  if (chunk.bytes.size() < min_staged_bytes_) {
    if (!chunk.bytes.empty()) sink.write(offset, chunk.bytes);
    return is_last;
  }
  ++pending.copies;
  stream_.withhold_ack(true);
  out.copy = {&pending, false,
              [&sink, offset, chunk = std::move(chunk)] { sink.write(offset, chunk.bytes); }};
  return false;
}

Buffer Downloader::bytes_of(const Packet& packet) const {
  if (!was_placed_) return packet.data;
  std::shared_ptr<Storage> ring = exporter_->ring_at(packet.place.value());
  if (!ring) throw invalid_argument("the owner names shared memory that there is not");
  return {bytes_at(*ring, *packet.place), std::move(ring)};
}

bool Downloader::on_copied(const Pending& pending) {
  stream_.withhold_ack(false);
  return pending.received_bytes == pending.reply.payload_bytes;
}

void Downloader::cancel(const Pending& pending) {
  if (partial_ == &pending) partial_ = nullptr;
}

}  // namespace tensorhold
