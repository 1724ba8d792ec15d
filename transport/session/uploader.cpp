#include "transport/session/uploader.h"

#include <algorithm>
#include <utility>

#include "core/async/executor.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/recycling.h"
#include "core/text.h"
#include "tensor/storage.h"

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
      min_staged_bytes_(limits.min_placed_bytes),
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
  send({forgets_.front(), {}}, out);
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
  std::optional<Packet> chunk = next_chunk(pending, now, out);
  if (!chunk) return exporter_ != nullptr && exporter_->has_notice();
  pending.sent_bytes += next_size(pending);
  if (chunk->place) exporter_->on_sent(*chunk->place);
  if (pending.number != 0) {
    send(std::move(*chunk), out);
    return true;
  }
  pending.head->data = std::move(chunk->data);
  pending.head->place = chunk->place;
  unapplied_bytes_ += unapplied_bytes_of(pending);
  out.sends.emplace_back(stream_.send(pending.head, now, pending.deadline));
  pending.number = stream_.sent();
  pending.started = now;
  last_started_ = pending.request().id;
  return true;
}

bool Uploader::may_start(Pending& pending, Time now) {
  if (unapplied_bytes_of(pending) > 0 && unapplied_bytes_ >= max_unapplied_bytes_) return false;
  pending.request().lent.clear();  // of an earlier lease's regions
  pending.request().sink.clear();
  pending.exposed.clear();
  const Payload* const sink = pending.sink ? &*pending.sink : nullptr;
  return exporter_ == nullptr || exporter_->prepare(pending.request(), pending.handling.lending,
                                                    pending.payload, sink, pending.exposed, now);
}

// A payload that is lent goes whole with the first packet.
std::size_t Uploader::next_size(const Pending& pending) const {
  const std::uint64_t left = pending.payload.bytes() - pending.sent_bytes;
  return pending.request().lent.empty() ? std::min<std::uint64_t>(chunk_bytes_, left) : left;
}

// Empty if the chunk cannot go yet.
std::optional<Packet> Uploader::next_chunk(Pending& pending, Time now, SessionEffects& out) {
  if (pending.copies > 0 || (staged_ && !staged_->copied)) return std::nullopt;
  if (staged_) {
    Staged staged = *std::exchange(staged_, std::nullopt);
    if (staged.request == pending.request().id) return std::move(staged.chunk);  // or that one has ended
  }
  if (pending.number == 0 && !may_start(pending, now)) return std::nullopt;
  if (!pending.payload.is_readable(pending.sent_bytes, chunk_bytes_, out.awaited)) return std::nullopt;
  return stage(pending, out);
}

// Finds the next chunk its place. Gives the chunk, unless it must first be copied or checked.
std::optional<Packet> Uploader::stage(Pending& pending, SessionEffects& out) {
  const Payload& payload = pending.payload;
  const std::uint64_t offset = pending.sent_bytes;
  const std::size_t size = next_size(pending);
  Packet chunk{Chunk{pending.request().id}, {}};
  std::shared_ptr<Storage> memory;  // that the chunk is copied to, if any
  if (size > 0 && pending.request().lent.empty()) {
    if (exporter_ != nullptr) chunk.place = exporter_->place_chunk(payload, offset, size);
    if (chunk.place) {
      memory = exporter_->ring_at(*chunk.place);
    } else if (chunk.data = payload.share(offset, size); !chunk.data.keep) {
      memory = pool_.allocate(size);
      chunk.data = {{memory->data(), size}, memory};
    }
  }
  std::span<std::byte> to;
  if (memory) to = {memory->data() + (chunk.place ? chunk.place->offset : 0), size};

  if (to.size() < min_staged_bytes_ && !payload.is_checked()) {
    payload.prepare_chunk(offset, size, to);
    return chunk;
  }
  if (!out.may_upload) {
    out.awaited = ready_future();
    return std::nullopt;
  }
  staged_ = {pending.request().id, std::move(chunk)};
  ++pending.copies;
  out.copy = {&pending, true,
              [&payload, offset, size, to, memory] { payload.prepare_chunk(offset, size, to); }};
  return std::nullopt;
}

void Uploader::on_copied(const Pending& pending) {
  if (staged_ && staged_->request == pending.request().id) staged_->copied = true;
}

void Uploader::send(Packet packet, SessionEffects& out) {
  out.sends.emplace_back(stream_.send(make_recycled<const Packet>(std::move(packet))));
}

void Uploader::cancel(const Pending& pending) {
  stream_.cancel(pending.number);
  forget(pending.request().id);
}

void Uploader::on_finished(const Pending& pending) { unapplied_bytes_ -= unapplied_bytes_of(pending); }

}  // namespace tensorhold
