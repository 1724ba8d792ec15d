#include "transport/serving/responder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/text.h"

namespace tensorhold {
namespace {

// Short against the lease, so that a tick that comes late shows a stall before any lease is lost to it.
Duration tick_period_for(Duration ttl) { return std::min<Duration>(ttl / 8, std::chrono::milliseconds(250)); }

// For a reply that its client may not have.
void mention(const Reply& reply, Farewell& farewell) {
  if (reply.held || !reply.outlasts_owner) return;
  if (reply.payload_bytes > 0) return farewell.pushed.push_back(reply.id);
  farewell.answered.emplace(reply.id, reply.body);
}

}  // namespace

void Responder::on_message(const Route& route, const Message& message, Time now, Effects& out,
                           const KeyId& key) {
  const Sender from{route, key};
  std::visit(Overloaded{
                 [&](const Hello& hello) { on_hello(from, hello, now, out); },
                 [&](const Data& data) {
                   if (Lease* lease = renew(from, data.lease, now, out)) on_data(*lease, data, now, out);
                 },
                 [&](const Ack& ack) {
                   Lease* lease = renew(from, ack.lease, now, out);
                   if (lease != nullptr && lease->stream.on_ack(ack.ack)) advance(*lease, out);
                 },
                 [&](const Probe& probe) {
                   if (Lease* lease = renew(from, probe.lease, now, out)) on_probe(*lease, probe, out);
                 },
                 [&](const Bye& bye) {
                   if (renew(from, bye.lease, now, out) != nullptr) end(bye.lease, LeaseEnd::kClosed, out);
                 },
                 [](const auto&) {},
             },
             message);
}

// --- Leases ---

void Responder::on_hello(Sender from, const Hello& hello, Time now, Effects& out) {
  if (said_goodbye_) return;  // the next incarnation will answer
  Welcome welcome = config_.identity;
  welcome.term = hello.term;
  welcome.window_bytes = config_.limits.window_bytes;
  welcome.window_packets = static_cast<std::uint32_t>(config_.limits.window_packets);

  welcome.refusal = objection_to(hello, from.key);
  if (welcome.refusal) {
    out.events.emplace_back(TurnedAway{hello.holder.substr(0, kMaxHolderNameBytes), *welcome.refusal});
  } else if (const auto repeat = by_term_.find({hello.origin, hello.term}); repeat != by_term_.end()) {
    welcome.lease = repeat->second;
    renew(from, welcome.lease, now, out);
  } else if (hello.ttl != Duration::zero()) {
    welcome.lease = config_.random_id();
    const auto client =
        std::make_shared<const ClientInfo>(ClientInfo{welcome.lease, hello.origin, hello.term, hello.holder,
                                                      hello.host, hello.pid, hello.ttl, now, from.key});
    tick_period_ = std::min(leases_.empty() ? kForever : tick_period_, tick_period_for(hello.ttl));
    next_tick_ = std::min(next_tick(), now + tick_period_);
    leases_.emplace(
        welcome.lease,
        std::make_unique<Lease>(
            Lease{client, ReliableStream(welcome.lease, config_.limits),
                  ReplyQueue(config_.limits, welcome.members.at(welcome.member).name, welcome.share_bytes),
                  from.route, now + hello.ttl}));
    by_term_.emplace(std::pair(hello.origin, hello.term), welcome.lease);
    out.events.emplace_back(Granted{client});
  }
  out.sends.emplace_back(from.route, std::move(welcome));
}

std::optional<Error> Responder::objection_to(const Hello& hello, const KeyId& key) const {
  const Welcome& self = config_.identity;
  const std::string& name = self.members.at(self.member).name;
  if (config_.knows && !config_.knows(key)) return permission_denied("{} no longer takes this key", name);
  // Objects are named by their creator's origin, so nobody may speak as another's.
  if (const auto same = by_term_.lower_bound({hello.origin, 0});
      same != by_term_.end() && same->first.first == hello.origin &&
      leases_.at(same->second)->client->key != key) {
    return permission_denied("a client with another key has this origin");
  }
  if (hello.protocol != kProtocolVersion) return other_protocol(name, kProtocolVersion, hello.protocol);
  if (hello.cluster != 0 && hello.cluster != self.cluster) {
    return conflict("the members disagree on the list: {} has {}; start every psd with the same --members",
                    name, to_string(self.members));
  }
  if (!hello.member.empty() && hello.member != name) {
    return conflict("it is {} that listens at this address; check --name and --listen against --members",
                    name);
  }
  if (hello.ttl == Duration::zero()) return std::nullopt;
  if (hello.ttl < kMinLeaseTtl || hello.ttl > kMaxLeaseTtl || hello.holder.size() > kMaxHolderNameBytes ||
      hello.host.size() > kMaxHolderNameBytes) {
    return invalid_argument("the lease time, holder name or host name is out of bounds");
  }
  if (leases_.size() >= config_.max_leases && !by_term_.contains({hello.origin, hello.term})) {
    return resource_exhausted("{} has {} leases, which is its limit; close some clients", name,
                              leases_.size());
  }
  return std::nullopt;
}

Responder::Lease* Responder::renew(Sender from, LeaseId id, Time now, Effects& out) {
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second->client->key != from.key) {
    refuse(from.route, id, now - config_.started, out);
    return nullptr;
  }
  Lease& lease = *found->second;
  lease.route = from.route;
  lease.expires = now + lease.client->ttl;
  return &lease;
}

void Responder::refuse(const Route& route, LeaseId lease, Duration uptime, Effects& out) const {
  Refused refused{lease, config_.identity.incarnation, config_.identity.history, uptime};
  if (const auto said = config_.farewells.find(lease); said != config_.farewells.end()) {
    refused.farewell = said->second;
  }
  // A client that knows no farewell would take its lease for expired.
  if (refused.farewell || !said_goodbye_) out.sends.emplace_back(route, std::move(refused));
}

const Farewells& Responder::say_goodbye(Time now, Effects& out) {
  said_goodbye_ = true;
  // After a short run, some clients may not have heard the goodbye before it yet.
  if (now - config_.started > kMaxLeaseTtl || config_.farewells.size() >= config_.max_leases)
    config_.farewells.clear();
  while (!leases_.empty()) {
    const LeaseId id = leases_.begin()->first;
    Lease& lease = *leases_.begin()->second;
    std::vector<ReceivedPtr> parked;
    for (const auto& [request, incoming] : lease.active) {
      if (incoming->parked) parked.push_back(incoming);
    }
    for (const ReceivedPtr& incoming : parked) defer(*incoming, out);
    lease.replies.for_each_unsent([&lease](const Reply& reply) { mention(reply, lease.farewell); });
    lease.stream.for_each_unacknowledged([&lease](const Packet& packet) {
      if (const auto* reply = std::get_if<Reply>(&packet.body)) mention(*reply, lease.farewell);
    });
    std::ranges::sort(lease.farewell.deferred);
    std::ranges::sort(lease.farewell.pushed);
    config_.farewells.emplace(id, std::move(lease.farewell));
    end(id, LeaseEnd::kGoodbye, out);
  }
  return config_.farewells;
}

void Responder::on_tick(Time now, Effects& out) {
  if (now < next_tick()) return;
  // Time in which this owner did not run is not the holders' fault: their renewals lie unread.
  const Duration stalled = now - next_tick_;
  std::vector<LeaseId> lapsed;
  tick_period_ = kForever;
  for (auto& [id, lease] : leases_) {
    const Duration ttl = lease->client->ttl;
    lease->expires = std::min(lease->expires + stalled, now + ttl);
    if (lease->expires <= now) lapsed.push_back(id);
    tick_period_ = std::min(tick_period_, tick_period_for(ttl));
  }
  next_tick_ = now + tick_period_;
  for (const LeaseId id : lapsed) end(id, LeaseEnd::kExpired, out);
}

void Responder::end(LeaseId lease, LeaseEnd reason, Effects& out) {
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return;
  const std::unique_ptr<Lease> ended = std::move(found->second);
  leases_.erase(found);
  regions_ -= ended->importer.regions();
  by_term_.erase({ended->client->origin, ended->client->term});

  refuse(ended->route, lease, {}, out);
  for (auto& [id, incoming] : ended->active) out.events.emplace_back(Abandoned{std::move(incoming)});
  out.events.emplace_back(Ended{ended->client, reason});
  out.events.emplace_back(Released{std::make_shared<decltype(ended->kept)>(std::move(ended->kept))});
}

std::vector<Responder::LeaseInfo> Responder::leases() const {
  std::vector<LeaseInfo> all;
  for (const auto& [id, lease] : leases_) all.push_back({lease->client, lease->expires});
  return all;
}

// --- Requests ---

void Responder::on_probe(Lease& lease, const Probe& probe, Effects& out) {
  ReliableStream& stream = lease.stream;
  stream.on_ack(probe.ack);
  if (probe.resend) {
    for (Data& data : stream.resend()) out.sends.emplace_back(lease.route, std::move(data));
  }
  advance(lease, out);
  out.sends.emplace_back(lease.route,
                         Status{probe.lease, stream.take_ack(), stream.sent(), probe.token, probe.sent});
  if (probe.settled != 0) out.events.emplace_back(Settled{lease.client->origin, probe.settled});
}

void Responder::on_data(Lease& lease, const Data& data, Time now, Effects& out) {
  lease.stream.on_ack(data.ack);
  const Packet& packet = *data.packet;
  const bool is_request = std::holds_alternative<Request>(packet.body);
  const std::size_t open =
      lease.active.size() + lease.kept.size() + lease.replies.size() + lease.farewell.deferred.size();
  const bool full =
      (is_request && open >= config_.max_open_requests) || lease.importer.notices() >= kMaxRegionsPerLease;
  const ReliableStream::Verdict verdict = full ? ReliableStream::Verdict::kEarly : lease.stream.receive(data);

  if (verdict == ReliableStream::Verdict::kRepeat && is_request) ++repeated_requests_;
  if (verdict == ReliableStream::Verdict::kNext) {
    std::visit(Overloaded{
                   [&](const Request&) { on_request(lease, data, now, out); },
                   [&](const Chunk& chunk) {
                     if (lease.upload && lease.last_request == chunk.id) on_chunk(lease, packet, out);
                   },
                   [&](const Forget& forget) { on_forget(lease, forget.id, out); },
                   [&](const Sharing& notice) { on_notice(lease, notice); },
                   [](const Reply&) {},
               },
               packet.body);
  }
  advance(lease, out);
  if (lease.stream.owes_ack()) {
    out.sends.emplace_back(lease.route, Ack{data.lease, lease.stream.take_ack()});
  }
}

void Responder::on_request(Lease& lease, const Data& data, Time now, Effects& out) {
  const auto& request = std::get<Request>(data.packet->body);
  lease.last_request = request.id;
  lease.upload.reset();

  ReceivedPtr incoming = config_.read(request);
  incoming->client = lease.client;
  incoming->packet = data.packet;
  incoming->backlog = lease.replies.backlog();
  incoming->arrived = now;
  incoming->deadline = after(now, std::max(data.remaining, Duration::zero()));
  try {
    incoming->require_in_time(now);
    require_room(lease, request.payload_bytes);
    const Device landing = config_.landing ? config_.landing(*incoming) : Device();
    borrow(lease, *incoming);
    lease.upload =
        Upload{incoming, Arrival(request.lent.empty() ? request.payload_bytes : 0, pool_, landing)};
  } catch (const Error& refusal) {
    incoming->refusal = refusal;
    return admit(lease, std::move(incoming), out);
  }
  on_chunk(lease, *data.packet, out);
}

void Responder::borrow(Lease& lease, ReceivedRequest& incoming) {
  const Request& request = incoming.request();
  for (Tensor& piece : lease.importer.at(request.sink)) incoming.sink.add(std::move(piece));
  if (request.lent.empty()) return;
  incoming.lent = lease.importer.at(request.lent);
  Payload whole;
  for (const Tensor& piece : incoming.lent) whole.add(piece);
  if (incoming.handling.lending != Lending::kLendable || whole.bytes() != request.payload_bytes) {
    throw invalid_argument("its payload cannot be lent in this way");
  }
  shared_bytes_ += whole.bytes();
}

void Responder::on_notice(Lease& lease, const Sharing& notice) {
  regions_ -= lease.importer.regions();
  lease.importer.on_notice(
      notice, regions_ + lease.importer.regions() < kMaxRegions ? config_.claim : nullptr, config_.limits);
  regions_ += lease.importer.regions();
}

void Responder::require_room(const Lease& lease, std::uint64_t payload_bytes) const {
  const Welcome& limits = config_.identity;
  if (payload_bytes > limits.max_payload_bytes) {
    throw resource_exhausted("a request may carry at most {}", human_bytes(limits.max_payload_bytes));
  }
  if (payload_bytes > 0 && limits.share_bytes != 0 && lease.active_bytes >= limits.share_bytes) {
    throw resource_exhausted(
        "this client has {} in unanswered requests, and its share is {}; wait for them first",
        human_bytes(lease.active_bytes), human_bytes(limits.share_bytes));
  }
}

void Responder::on_chunk(Lease& lease, const Packet& packet, Effects& out) {
  Upload& upload = *lease.upload;
  try {
    if (packet.place) {
      const Tensor chunk = lease.importer.at(*packet.place);
      if (chunk.bytes() > kMaxFrameBytes) throw invalid_argument("a chunk is too large");
      upload.arrival.append({chunk.data(), chunk.bytes()});
      shared_bytes_ += chunk.bytes();
    } else {
      upload.arrival.append(packet.data.bytes);
    }
    if (!upload.arrival.whole()) return;
    upload.incoming->data = upload.arrival.buffer();
  } catch (const Error& refusal) {
    upload.incoming->refusal = refusal;
  }
  admit(lease, std::move(upload.incoming), out);
  lease.upload.reset();
}

void Responder::admit(Lease& lease, ReceivedPtr incoming, Effects& out) const {
  const Request& request = incoming->request();
  if (!lease.active.emplace(request.id, incoming).second) return;
  lease.farewell.admitted = request.id;
  // One request counts for half the share at most, so that it shuts none of its client's other threads out.
  if (!incoming->refusal)
    incoming->counted_bytes = std::min(request.payload_bytes, config_.identity.share_bytes / 2);
  lease.active_bytes += incoming->counted_bytes;
  out.events.emplace_back(Admitted{std::move(incoming)});
}

// Null if the request is not active.
ReceivedPtr Responder::retire(Lease& lease, RequestId id) {
  auto active = lease.active.extract(id);
  if (!active) return nullptr;
  lease.active_bytes -= active.mapped()->counted_bytes;
  return std::move(active.mapped());
}

void Responder::defer(const ReceivedRequest& incoming, Effects& out) {
  const auto found = leases_.find(incoming.client->lease);
  ReceivedPtr retired = found != leases_.end() ? retire(*found->second, incoming.request().id) : nullptr;
  if (!retired) return;
  Farewell& farewell = found->second->farewell;
  (incoming.has_written ? farewell.pushed : farewell.deferred).push_back(incoming.request().id);
  out.events.emplace_back(Abandoned{std::move(retired)});
}

bool Responder::has_deferred(LeaseId lease) const {
  const auto found = leases_.find(lease);
  return found != leases_.end() && !found->second->farewell.deferred.empty();
}

bool Responder::is_state_in_use() const {
  for (const auto& [id, lease] : leases_) {
    for (const auto& [request, incoming] : lease->active) {
      if (!incoming->parked && incoming->handling.uses_state()) return true;
    }
  }
  return false;
}

void Responder::on_forget(Lease& lease, RequestId id, Effects& out) {
  if (lease.last_request == id) lease.upload.reset();
  if (ReceivedPtr active = retire(lease, id)) out.events.emplace_back(Abandoned{std::move(active)});
  if (auto kept = lease.kept.extract(id)) out.events.emplace_back(Released{std::move(kept.mapped())});
  lease.replies.forget(id);
}

// --- Replies ---

void Responder::answer(LeaseId lease, Reply reply, Payload payload, std::shared_ptr<void> kept,
                       Effects& out) {
  const auto found = leases_.find(lease);
  const ReceivedPtr incoming = found != leases_.end() ? retire(*found->second, reply.id) : nullptr;
  if (!incoming) {
    if (kept) out.events.emplace_back(Released{std::move(kept)});
    return;
  }
  Lease& to = *found->second;
  reply.payload_bytes = payload.bytes();
  reply.held = kept != nullptr;
  if (reply.held) std::swap(to.kept[reply.id], kept);
  to.replies.add(std::move(reply), std::move(payload), std::exchange(incoming->sink, {}));
  advance(to, out);
}

void Responder::resume(LeaseId lease, Effects& out) {
  if (const auto found = leases_.find(lease); found != leases_.end()) advance(*found->second, out);
}

void Responder::advance(Lease& lease, Effects& out) {
  std::vector<Future<>> awaited;
  while (lease.stream.has_room()) {
    const std::optional<Sharing> notice = lease.importer.take_notice();
    std::optional<Packet> packet =
        notice ? Packet{*notice, {}} : lease.replies.next(pool_, lease.importer.ring(), awaited);
    if (!packet) break;
    const std::uint64_t placed = packet->place ? packet->place->bytes : 0;
    shared_bytes_ += placed;
    out.sends.emplace_back(lease.route,
                           lease.stream.send(std::make_shared<const Packet>(std::move(*packet))));
    if (placed < config_.limits.chunk_bytes) continue;
    awaited.push_back(ready_future());  // see Note [Ring]
    break;
  }
  lease.replies.stage(awaited);  // also while the window is full
  for (Future<>& hold : awaited) out.events.emplace_back(Held{lease.client->lease, std::move(hold)});
}

bool Responder::all_delivered() const {
  return std::ranges::all_of(leases_, [](const auto& entry) {
    const Lease& lease = *entry.second;
    const auto is_parked = [](const auto& active) { return active.second->parked; };
    return std::ranges::all_of(lease.active, is_parked) && lease.replies.size() == 0 &&
           lease.stream.all_acknowledged();
  });
}

}  // namespace tensorhold
