#include "transport/serving/responder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/overloaded.h"
#include "transport/serving/served_lease.h"

namespace tensorhold {
namespace {

// Short against the lease, so that a tick that comes late shows a stall before any lease is lost to it.
Duration tick_period_for(Duration ttl) { return std::min<Duration>(ttl / 8, std::chrono::milliseconds(250)); }

}  // namespace

Responder::Responder(Config config, BufferPool& pool) : config_(std::move(config)), pool_(pool) {}

Responder::~Responder() = default;

void Responder::on_message(const Route& route, const Message& message, Time now, Effects& out,
                           const KeyId& key) {
  const Sender from{route, key};
  std::visit(Overloaded{
                 [&](const Hello& hello) { on_hello(from, hello, now, out); },
                 [&](const Data& data) {
                   if (ServedLease* lease = renew(from, data.lease, now, out)) lease->on_data(data, now, out);
                 },
                 [&](const Ack& ack) {
                   if (ServedLease* lease = renew(from, ack.lease, now, out)) lease->on_ack(ack, out);
                 },
                 [&](const Probe& probe) {
                   if (ServedLease* lease = renew(from, probe.lease, now, out)) lease->on_probe(probe, out);
                 },
                 [&](const Bye& bye) {
                   if (renew(from, bye.lease, now, out) != nullptr) end(bye.lease, LeaseEnd::kClosed, out);
                 },
                 [](const auto&) {},
             },
             message);
}

// --- Granting and renewing ---

void Responder::on_hello(Sender from, const Hello& hello, Time now, Effects& out) {
  if (said_goodbye_) return;  // the next incarnation will answer
  Welcome welcome = config_.identity;
  welcome.term = hello.term;
  welcome.history = config_.history();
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
    leases_[welcome.lease].served = std::make_unique<ServedLease>(client, config_, totals_, pool_);
    renew(from, welcome.lease, now, out);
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
  if (const auto same = by_term_.lower_bound({hello.origin, 0}); same != by_term_.end() &&
                                                                 same->first.first == hello.origin &&
                                                                 find(same->second)->client()->key != key) {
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

// Null, after a refusal, unless the sender holds the lease.
ServedLease* Responder::renew(Sender from, LeaseId id, Time now, Effects& out) {
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second.served->client()->key != from.key) {
    refuse(from.route, id, now - config_.started, out);
    return nullptr;
  }
  Lease& lease = found->second;
  lease.served->set_route(from.route);
  lease.expires = now + lease.served->client()->ttl;
  return lease.served.get();
}

// --- Ending ---

void Responder::refuse(const Route& route, LeaseId lease, Duration uptime, Effects& out) const {
  Refused refused{lease, config_.identity.incarnation, config_.history(), uptime};
  if (const auto said = farewells_.find(lease); said != farewells_.end()) {
    refused.farewell = said->second;
  }
  // A client that knows no farewell would take its lease for expired.
  if (refused.farewell || !said_goodbye_) out.sends.emplace_back(route, std::move(refused));
}

void Responder::say_goodbye(Effects& out) {
  said_goodbye_ = true;
  while (!leases_.empty()) {
    const LeaseId id = leases_.begin()->first;
    farewells_.emplace(id, find(id)->take_farewell(out));
    end(id, LeaseEnd::kGoodbye, out);
  }
}

void Responder::on_tick(Time now, Effects& out) {
  if (now < next_tick()) return;
  // Time in which this owner did not run is not the holders' fault: their renewals lie unread.
  const Duration stalled = now - next_tick_;
  std::vector<LeaseId> lapsed;
  tick_period_ = kForever;
  for (auto& [id, lease] : leases_) {
    const Duration ttl = lease.served->client()->ttl;
    lease.expires = std::min(lease.expires + stalled, now + ttl);
    if (lease.expires <= now) lapsed.push_back(id);
    tick_period_ = std::min(tick_period_, tick_period_for(ttl));
  }
  next_tick_ = now + tick_period_;
  for (const LeaseId id : lapsed) end(id, LeaseEnd::kExpired, out);
}

void Responder::end(LeaseId lease, LeaseEnd reason, Effects& out) {
  const auto found = leases_.find(lease);
  if (found == leases_.end()) return;
  const std::unique_ptr<ServedLease> ended = std::move(found->second.served);
  leases_.erase(found);
  by_term_.erase({ended->client()->origin, ended->client()->term});
  refuse(ended->route(), lease, {}, out);
  ended->end(reason, out);
}

// --- What the services ask of the leases ---

ServedLease* Responder::find(LeaseId lease) const {
  const auto found = leases_.find(lease);
  return found != leases_.end() ? found->second.served.get() : nullptr;
}

void Responder::answer(LeaseId lease, Reply reply, Payload payload, std::shared_ptr<void> kept,
                       Effects& out) {
  if (ServedLease* served = find(lease)) {
    served->answer(std::move(reply), std::move(payload), std::move(kept), out);
  } else if (kept) {
    out.events.emplace_back(Released{std::move(kept)});
  }
}

void Responder::resume(LeaseId lease, Effects& out) {
  if (ServedLease* served = find(lease)) served->advance(out);
}

void Responder::defer(const ReceivedRequest& incoming, Effects& out) {
  if (ServedLease* served = find(incoming.client->lease)) served->defer(incoming, out);
}

bool Responder::has_deferred(LeaseId lease) const {
  const ServedLease* const served = find(lease);
  return served != nullptr && served->has_deferred();
}

bool Responder::is_state_in_use() const {
  return std::ranges::any_of(leases_,
                             [](const auto& entry) { return entry.second.served->is_state_in_use(); });
}

bool Responder::all_delivered() const {
  return std::ranges::all_of(leases_, [](const auto& entry) { return entry.second.served->all_delivered(); });
}

std::vector<Responder::LeaseInfo> Responder::leases() const {
  std::vector<LeaseInfo> all;
  all.reserve(leases_.size());
  for (const auto& [id, lease] : leases_)
    all.push_back({lease.served->client(), lease.expires, lease.served->route()});
  return all;
}

}  // namespace tensorhold
