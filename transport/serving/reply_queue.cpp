#include "transport/serving/reply_queue.h"

#include <utility>

#include "core/fail.h"

namespace tensorhold {

void ReplyQueue::add(Reply&& reply, Payload&& payload, Payload&& sink) {
  Lane& lane = payload.bytes() <= limits_.chunk_bytes ? small_ : large_;
  std::shared_ptr<void> counted = lane.size() > 0 ? backlog_->count(payload) : nullptr;
  if (payload.is_at_hand()) {
    lane.queue.push_back({std::move(reply), std::move(payload), std::move(sink), std::move(counted)});
  } else {
    lane.aside.push_back({std::move(reply), std::move(payload), std::move(sink), std::move(counted)});
  }
}

void ReplyQueue::forget(RequestId id) {
  const auto is_it = [id](const Outgoing& outgoing) { return outgoing.reply.id == id; };
  std::erase_if(small_.aside, is_it);
  std::erase_if(large_.aside, is_it);
  std::erase_if(large_.queue, is_it);
}

void ReplyQueue::break_off(const std::function<bool(const Payload&)>& is_doomed, const Error& why) {
  for (Lane* lane : {&small_, &large_}) {
    for (Outgoing& outgoing : lane->queue) {
      if (is_doomed(outgoing.payload)) fail(outgoing, why);
    }
  }
}

std::optional<Packet> ReplyQueue::next(BufferPool& pool, Ring* ring, std::vector<Future<>>& awaited) {
  stage(awaited);
  RecycledDeque<Outgoing>& queue = small_.queue.empty() ? large_.queue : small_.queue;
  if (queue.empty() || !is_readable(queue.front(), awaited)) return std::nullopt;
  Outgoing& first = queue.front();
  first.counted.reset();
  std::optional<Packet> packet = Packet{Chunk{first.reply.id}, {}};
  try {
    fill(*packet, first, pool, ring);
  } catch (const Error&) {
    return std::nullopt;  // no memory for a chunk now; the client's next probe brings us back
  }
  if (first.sent_bytes == 0)
    packet->body.emplace<Reply>(std::exchange(first.reply, Reply{.id = first.reply.id}));
  first.sent_bytes += packet->chunk_bytes();
  if (first.sent_bytes == first.payload.bytes()) queue.pop_front();
  return packet;
}

void ReplyQueue::fill(Packet& packet, const Outgoing& outgoing, BufferPool& pool, Ring* ring) const {
  const Payload& payload = outgoing.payload;
  const std::uint64_t offset = outgoing.sent_bytes;
  const std::size_t size = std::min<std::uint64_t>(limits_.chunk_bytes, payload.bytes() - offset);
  if (size > 0 && outgoing.sink.bytes() == payload.bytes()) {
    payload.copy_to(outgoing.sink, offset, size);
    packet.place = {Place::kSink, offset, size};
  } else if (ring != nullptr && size >= limits_.min_placed_bytes) {
    packet.place = ring->stage(payload, offset, size);
  } else {
    packet.data = payload.read(offset, size, pool);
  }
}

void ReplyQueue::stage(std::vector<Future<>>& awaited) {
  if (!small_.aside.empty()) stage(small_, awaited);
  if (!large_.aside.empty()) stage(large_, awaited);
}

void ReplyQueue::stage(Lane& lane, std::vector<Future<>>& awaited) const {
  std::uint64_t staged_bytes = 0;
  for (const Outgoing& outgoing : lane.queue) staged_bytes += outgoing.payload.gpu_bytes();
  for (auto next = lane.aside.begin(); next != lane.aside.end();) {
    const auto outgoing = next++;
    if (!outgoing->staged && staged_bytes >= limits_.staged_reply_bytes) return;
    try {
      if (!std::exchange(outgoing->staged, true)) outgoing->payload.stage_reads();
    } catch (const Error& fault) {
      fail(*outgoing, fault);
    }
    staged_bytes += outgoing->payload.gpu_bytes();
    if (!is_readable(*outgoing, awaited)) continue;
    lane.queue.push_back(std::move(*outgoing));
    lane.aside.erase(outgoing);
  }
}

bool ReplyQueue::is_readable(Outgoing& outgoing, std::vector<Future<>>& awaited) const {
  try {
    std::optional<Future<>> hold;
    const bool readable = outgoing.payload.is_readable(outgoing.sent_bytes, limits_.chunk_bytes, hold);
    if (hold) awaited.push_back(*hold);
    return readable;
  } catch (const Error& fault) {
    fail(outgoing, fault);
    return true;
  }
}

// The fault may have struck the request's own work too.
void ReplyQueue::fail(Outgoing& outgoing, const Error& fault) const {
  const Error told(fault.code(), fmt::format("on {}: {}", owner_, fault.what()));
  outgoing = {
      {.id = outgoing.reply.id, .failure = told.at(owner_, Outcome::kUnknown), .held = outgoing.reply.held}};
}

}  // namespace tensorhold
