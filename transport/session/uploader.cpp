#include "transport/session/uploader.h"

#include <algorithm>
#include <utility>

#include "core/async/executor.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"

namespace tensorhold {
namespace {

std::uint64_t unapplied_bytes_of(const Pending& pending) {
  return pending.paced ? pending.request().payload_bytes : 0;
}

// False if they have not come yet. Throws if they never will.
bool take_late_contents(Pending& pending, SessionEffects& out) {
  const Future<LateContents> late = pending.late_contents.value();
  if (!late.done()) {
    if (!std::exchange(pending.awaits_contents, true)) out.awaited = completion_of(late);
    return false;
  }
  late.get();
  LateContents& contents = *state_of(late)->value;
  pending.request().body = std::move(contents.body);
  pending.request().payload_bytes = contents.payload.bytes();
  pending.payload = std::move(contents.payload);
  pending.sink = std::move(contents.sink);
  pending.late_contents.reset();
  return true;
}

}  // namespace

Uploader::Uploader(const Welcome& welcome, const FlowLimits& limits, ReliableStream& stream,
                   RegionExporter* exporter, BufferPool& pool)
    : stream_(stream),
      exporter_(exporter),
      pool_(pool),
      chunk_bytes_(limits.chunk_bytes),
      max_payload_bytes_(welcome.max_payload_bytes),
      max_unapplied_bytes_(welcome.share_bytes == 0
                               ? limits.unapplied_bytes
                               : std::min<std::uint64_t>(limits.unapplied_bytes, welcome.share_bytes / 2)) {}

bool Uploader::send_notice(SessionEffects& out) {
  if (exporter_ != nullptr && exporter_->has_notice()) {
    send({exporter_->take_notice(), {}}, out);
    return true;
  }
  if (forgets_.empty()) return false;
  send({Forget{forgets_.front()}, {}}, out);
  forgets_.pop_front();
  return true;
}

Pending* Uploader::next_in(const RequestQueue& requests) const {
  Pending* const last = requests.first_from(last_started_);
  const bool sent_whole = last != nullptr && last->number != 0 && last->sent_bytes == last->payload.bytes();
  return sent_whole ? requests.first_from(last->request().id + 1) : last;
}

bool Uploader::has_contents(Pending& pending, SessionEffects& out) const {
  if (pending.late_contents && !take_late_contents(pending, out)) return false;
  if (pending.payload.bytes() > max_payload_bytes_) {
    throw resource_exhausted("it carries {}, and the owner takes at most {}",
                             human_bytes(pending.payload.bytes()), human_bytes(max_payload_bytes_));
  }
  return true;
}

bool Uploader::send_packet(Pending& pending, Time now, SessionEffects& out) {
  const bool is_first = pending.number == 0;
  if ((is_first && !may_start(pending, now)) ||
      !pending.payload.is_readable(pending.sent_bytes, chunk_bytes_, out.awaited)) {
    return exporter_ != nullptr && exporter_->has_notice();
  }
  Packet chunk = next_chunk(pending);
  out.paused = chunk.place && pending.sent_bytes < pending.payload.bytes();
  if (!is_first) {
    send(std::move(chunk), out);
    return true;
  }
  pending.head->data = std::move(chunk.data);
  pending.head->place = chunk.place;
  unapplied_bytes_ += unapplied_bytes_of(pending);
  out.sends.emplace_back(stream_.send(pending.head, now, pending.deadline));
  pending.number = stream_.sent();
  pending.started = now;
  last_started_ = pending.request().id;
  return true;
}

bool Uploader::may_start(Pending& pending, Time now) {
  if (unapplied_bytes_of(pending) > 0 && unapplied_bytes_ >= max_unapplied_bytes_) return false;
  const Payload* const sink = pending.sink ? &*pending.sink : nullptr;
  return exporter_ == nullptr || exporter_->prepare(pending.request(), pending.handling.lending,
                                                    pending.payload, sink, pending.exposed, now);
}

Packet Uploader::next_chunk(Pending& pending) {
  const Payload& payload = pending.payload;
  Packet packet{Chunk{pending.request().id}, {}};
  if (!pending.request().lent.empty()) {
    pending.sent_bytes = payload.bytes();
    return packet;
  }
  const std::size_t size = std::min<std::uint64_t>(chunk_bytes_, payload.bytes() - pending.sent_bytes);
  if (exporter_ != nullptr) packet.place = exporter_->place_chunk(payload, pending.sent_bytes, size);
  if (!packet.place) packet.data = payload.read(pending.sent_bytes, size, pool_);
  pending.sent_bytes += size;
  return packet;
}

void Uploader::send(Packet packet, SessionEffects& out) {
  out.sends.emplace_back(stream_.send(std::make_shared<const Packet>(std::move(packet))));
}

void Uploader::cancel(const Pending& pending) {
  stream_.cancel(pending.number);
  forget(pending.request().id);
}

void Uploader::on_finished(const Pending& pending) { unapplied_bytes_ -= unapplied_bytes_of(pending); }

}  // namespace tensorhold
