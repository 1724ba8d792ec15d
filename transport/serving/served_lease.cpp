#include "transport/serving/served_lease.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/recycling.h"
#include "core/text.h"

namespace tensorhold {

ServedLease::ServedLease(std::shared_ptr<const ClientInfo> client, const Responder::Config& config,
                         const FlowLimits& limits, Responder::Totals& totals, BufferPool& pool)
    : client_(std::move(client)),
      config_(config),
      limits_(limits),
      totals_(totals),
      pool_(pool),
      stream_(client_->lease, limits),
      replies_(limits, config.identity.view.members.at(config.identity.member).name,
               config.identity.share_bytes) {}

// --- Requests ---

void ServedLease::on_ack(const Ack& ack, Effects& out) {
  if (stream_.on_ack(ack.ack)) advance(out);
}

void ServedLease::on_probe(const Probe& probe, Effects& out) {
  stream_.on_ack(probe.ack);
  if (probe.resend) {
    for (Data& data : stream_.resend()) out.sends.emplace_back(route_, std::move(data));
  }
  advance(out);
  out.sends.emplace_back(route_,
                         Status{probe.lease, stream_.take_ack(), stream_.sent(), probe.token, probe.sent});
  if (probe.settled != 0 && !client_->partition)
    out.events.emplace_back(Responder::Settled{client_->origin, probe.settled});
}

void ServedLease::on_data(const Data& data, Time now, Effects& out) {
  stream_.on_ack(data.ack);
  const Packet& packet = *data.packet;
  const bool is_request = std::holds_alternative<Request>(packet.body);
  const ReliableStream::Verdict verdict =
      is_full_for(packet) ? ReliableStream::Verdict::kEarly : stream_.receive(data);

  if (verdict == ReliableStream::Verdict::kRepeat && is_request) ++totals_.repeated_requests;
  if (verdict == ReliableStream::Verdict::kNext) {
    std::visit(Overloaded{
                   [&](const Request&) { on_request(data, now, out); },
                   [&](const Chunk& chunk) {
                     if (upload_ && last_request_ == chunk.id) on_chunk(packet, out);
                   },
                   [&](const Forget& forget) {
                     forget.awaits_reply ? on_call_off(forget.id, out) : on_forget(forget.id, out);
                   },
                   [&](const Sharing& notice) { on_notice(notice); },
                   [](const Reply&) {},
               },
               packet.body);
  }
  advance(out);
  if (stream_.owes_ack()) {
    out.sends.emplace_back(route_, Ack{data.lease, stream_.take_ack()});
  }
}

// A packet that is not taken now is sent again after the client's next probe.
bool ServedLease::is_full_for(const Packet& packet) const {
  const std::size_t open = active_.size() + kept_.size() + replies_.size() + farewell_.deferred.size();
  return (std::holds_alternative<Request>(packet.body) && open >= config_.max_open_requests) ||
         importer_.notices() >= kMaxRegionsPerLease;
}

void ServedLease::on_request(const Data& data, Time now, Effects& out) {
  const auto& request = std::get<Request>(data.packet->body);
  last_request_ = request.id;
  upload_.reset();

  ReceivedPtr incoming = config_.read(request);
  incoming->client = client_;
  incoming->packet = data.packet;
  incoming->backlog = replies_.backlog();
  incoming->arrived = now;
  incoming->deadline = after(now, std::max(data.remaining, Duration::zero()));
  try {
    incoming->require_in_time(now);
    require_room(request.payload_bytes);
    const Device landing = config_.landing ? config_.landing(*incoming) : Device();
    map_shared_memory(*incoming);
    const std::uint64_t bytes = request.lent.empty() ? request.payload_bytes : 0;
    upload_ = Upload{incoming, Arrival(bytes, pool_, landing, config_.copiers.get())};
  } catch (const Error& refusal) {
    incoming->refusal = refusal;
    return admit(std::move(incoming), out);
  }
  on_chunk(*data.packet, out);
}

void ServedLease::map_shared_memory(ReceivedRequest& incoming) {
  const Request& request = incoming.request();
  for (Tensor& piece : importer_.at(request.sink)) incoming.sink.add(std::move(piece));
  if (request.lent.empty()) return;
  incoming.lent = importer_.at(request.lent);
  Payload whole;
  for (const Tensor& piece : incoming.lent) whole.add(piece);
  if (incoming.handling.lending != Lending::kLendable || whole.bytes() != request.payload_bytes) {
    throw invalid_argument("its payload cannot be lent in this way");
  }
  totals_.shared_bytes += whole.bytes();
}

void ServedLease::on_notice(const Sharing& notice) {
  totals_.regions -= importer_.regions();
  importer_.on_notice(notice, totals_.regions + importer_.regions() < kMaxRegions ? config_.claim : nullptr,
                      limits_);
  totals_.regions += importer_.regions();
}

void ServedLease::require_room(std::uint64_t payload_bytes) const {
  const Welcome& limits = config_.identity;
  if (payload_bytes > limits.max_payload_bytes) {
    throw resource_exhausted("a request may carry at most {}", human_bytes(limits.max_payload_bytes));
  }
  if (payload_bytes > 0 && limits.share_bytes != 0 && active_bytes_ >= limits.share_bytes) {
    throw resource_exhausted(
        "this client has {} in unanswered requests, and its share is {}; wait for them first",
        human_bytes(active_bytes_), human_bytes(limits.share_bytes));
  }
}

void ServedLease::on_chunk(const Packet& packet, Effects& out) {
  Upload& upload = *upload_;
  try {
    if (packet.place) {
      const Tensor chunk = importer_.at(*packet.place);
      if (chunk.bytes() > kMaxFrameBytes) throw invalid_argument("a chunk is too large");
      upload.arrival.append(
          {{chunk.data(), chunk.bytes()}, nullptr});  // the slot is reused once acknowledged
      totals_.shared_bytes += chunk.bytes();
    } else {
      upload.arrival.append(packet.data);
    }
    if (!upload.arrival.whole()) return;
    upload.incoming->data = upload.arrival.buffer();
  } catch (const Error& refusal) {
    upload.incoming->refusal = refusal;
  }
  admit(std::move(upload.incoming), out);
  upload_.reset();
}

void ServedLease::admit(ReceivedPtr incoming, Effects& out) {
  const Request& request = incoming->request();
  if (!active_.emplace(request.id, incoming).second) return;
  farewell_.admitted = request.id;
  // One request counts for half the share at most, so that it shuts none of its client's other threads out.
  if (!incoming->refusal)
    incoming->counted_bytes = std::min(request.payload_bytes, config_.identity.share_bytes / 2);
  active_bytes_ += incoming->counted_bytes;
  out.events.emplace_back(Responder::Admitted{std::move(incoming)});
}

// Null if the request is not active.
ReceivedPtr ServedLease::retire(RequestId id) {
  auto active = active_.extract(id);
  if (!active) return nullptr;
  active_bytes_ -= active.mapped()->counted_bytes;
  return std::move(active.mapped());
}

void ServedLease::on_forget(RequestId id, Effects& out) {
  if (last_request_ == id) upload_.reset();
  if (ReceivedPtr active = retire(id)) out.events.emplace_back(Responder::Abandoned{std::move(active)});
  if (auto kept = kept_.extract(id)) out.events.emplace_back(Responder::Released{std::move(kept.mapped())});
  replies_.forget(id);
}

void ServedLease::on_call_off(RequestId id, Effects& out) {
  if (const auto active = active_.find(id); active != active_.end())
    out.events.emplace_back(Responder::Abandoned{active->second});
}

bool ServedLease::is_state_in_use() const {
  return std::ranges::any_of(active_, [](const auto& active) {
    return !active.second->parked && active.second->handling.uses_state();
  });
}

// --- Replies ---

void ServedLease::answer(Reply&& reply, Payload&& payload, std::shared_ptr<void> kept, Effects& out) {
  const ReceivedPtr incoming = retire(reply.id);
  if (!incoming) {
    if (kept) out.events.emplace_back(Responder::Released{std::move(kept)});
    return;
  }
  reply.payload_bytes = payload.bytes();
  reply.held = kept != nullptr;
  if (reply.held) std::swap(kept_[reply.id], kept);
  replies_.add(std::move(reply), std::move(payload), std::exchange(incoming->sink, {}));
  advance(out);
}

void ServedLease::advance(Effects& out) {
  std::vector<Future<>> awaited;
  while (stream_.has_room()) {
    const std::optional<Sharing> notice = importer_.take_notice();
    std::optional<Packet> packet =
        notice ? Packet{*notice, {}} : replies_.next(pool_, importer_.ring(), awaited);
    if (!packet) break;
    const std::uint64_t placed = packet->place ? packet->place->bytes : 0;
    totals_.shared_bytes += placed;
    out.sends.emplace_back(route_, stream_.send(make_recycled<const Packet>(std::move(*packet))));
    if (placed < limits_.chunk_bytes) continue;
    awaited.push_back(ready_future());  // see Note [Ring]
    break;
  }
  replies_.stage(awaited);  // also while the window is full
  for (Future<>& hold : awaited) out.events.emplace_back(Responder::Held{client_->lease, std::move(hold)});
}

bool ServedLease::all_delivered() const {
  const auto is_parked = [](const auto& active) { return active.second->parked; };
  return std::ranges::all_of(active_, is_parked) && replies_.size() == 0 && stream_.all_acknowledged();
}

// --- Endings ---

void ServedLease::defer(const ReceivedRequest& incoming, Effects& out) {
  ReceivedPtr retired = retire(incoming.request().id);
  if (!retired) return;
  if (!incoming.has_written) farewell_.deferred.push_back(incoming.request().id);
  out.events.emplace_back(Responder::Abandoned{std::move(retired)});
}

Farewell ServedLease::take_farewell(Effects& out) {
  std::vector<ReceivedPtr> parked;
  for (const auto& [request, incoming] : active_) {
    if (incoming->parked) parked.push_back(incoming);
  }
  for (const ReceivedPtr& incoming : parked) defer(*incoming, out);
  std::ranges::sort(farewell_.deferred);
  return std::move(farewell_);
}

void ServedLease::end(LeaseEnd reason, Effects& out) {
  totals_.regions -= importer_.regions();
  for (auto& [id, incoming] : active_) out.events.emplace_back(Responder::Abandoned{std::move(incoming)});
  out.events.emplace_back(Responder::Ended{client_, reason});
  out.events.emplace_back(Responder::Released{std::make_shared<decltype(kept_)>(std::move(kept_))});
}

}  // namespace tensorhold
