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
  welcome.partition = hello.partition;
  welcome.history = config_.history();
  if (config_.roster) welcome.view = *config_.roster->view();
  const FlowLimits limits = hello.partition ? config_.limits.for_a_partition() : config_.limits;
  welcome.window_bytes = limits.window_bytes;
  welcome.window_packets = static_cast<std::uint32_t>(limits.window_packets);

  const Term term(hello.origin, hello.term, hello.partition);
  welcome.refusal = objection_to(hello, from.key);
  if (welcome.refusal) {
    out.events.emplace_back(TurnedAway{hello.holder.substr(0, kMaxHolderNameBytes), *welcome.refusal});
  } else if (hello.partition && !introduce_head(hello, welcome)) {
    // The view tells the client where to go.
  } else if (const auto repeat = by_term_.find(term); repeat != by_term_.end()) {
    welcome.lease = repeat->second;
    renew(from, welcome.lease, now, out);
  } else if (hello.ttl != Duration::zero()) {
    welcome.lease = config_.random_id();
    const auto client = std::make_shared<const ClientInfo>(
        ClientInfo{welcome.lease, hello.origin, hello.term, hello.holder, hello.host, hello.pid, hello.ttl,
                   now, from.key, hello.partition});
    tick_period_ = std::min(leases_.empty() ? kForever : tick_period_, tick_period_for(hello.ttl));
    next_tick_ = std::min(next_tick(), now + tick_period_);
    leases_[welcome.lease].served = std::make_unique<ServedLease>(client, config_, limits, totals_, pool_);
    renew(from, welcome.lease, now, out);
    by_term_.emplace(term, welcome.lease);
    out.events.emplace_back(Granted{client});
  }
  out.sends.emplace_back(from.route, std::move(welcome));
}

// False unless this owner is the head that the client is looking for.
bool Responder::introduce_head(const Hello& hello, Welcome& welcome) const {
  const bool is_meant = config_.tenure && hello.member == welcome.view.members.at(welcome.member).name;
  std::optional<Tenure> tenure = is_meant ? config_.tenure(*hello.partition) : std::nullopt;
  if (!tenure) return false;
  welcome.incarnation = tenure->incarnation;
  welcome.history = std::move(tenure->history);
  return true;
}

std::optional<Error> Responder::objection_to(const Hello& hello, const KeyId& key) const {
  const Welcome& self = config_.identity;
  const std::string& name = self.view.members.at(self.member).name;
  if (config_.knows && !config_.knows(key)) return permission_denied("{} no longer takes this key", name);
  // Objects are named by their creator's origin, so nobody may speak as another's.
  if (const ServedLease* same = first_lease_of(hello.origin); same != nullptr && same->client()->key != key) {
    return permission_denied("a client with another key has this origin");
  }
  if (hello.protocol != kProtocolVersion) return other_protocol(name, kProtocolVersion, hello.protocol);
  if (hello.cluster != 0 && hello.cluster != self.cluster) {
    if (self.view.is_replicated()) return conflict("{} is an owner of another cluster", name);
    return conflict("the members disagree on the list: {} has {}; start every psd with the same --members",
                    name, to_string(self.view.members));
  }
  if (!hello.partition && !hello.member.empty() && hello.member != name) {
    return conflict("it is {} that listens at this address; check --name and --listen against --members",
                    name);
  }
  if (hello.ttl == Duration::zero()) return std::nullopt;
  if (hello.ttl < kMinLeaseTtl || hello.ttl > kMaxLeaseTtl || hello.holder.size() > kMaxHolderNameBytes ||
      hello.host.size() > kMaxHolderNameBytes) {
    return invalid_argument("the lease time, holder name or host name is out of bounds");
  }
  if (leases_.size() >= config_.max_leases &&
      !by_term_.contains({hello.origin, hello.term, hello.partition})) {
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
  // A head that goes says once which requests have not run. If that is lost, they count as unknown.
  const bool has_lost_head = reason == LeaseEnd::kGoodbye && !said_goodbye_;
  if (has_lost_head) farewells_.emplace(lease, ended->take_farewell(out));
  leases_.erase(found);
  by_term_.erase({ended->client()->origin, ended->client()->term, ended->client()->partition});
  refuse(ended->route(), lease, {}, out);
  if (has_lost_head) farewells_.erase(lease);
  ended->end(reason, out);
}

// --- What the services ask of the leases ---

ServedLease* Responder::find(LeaseId lease) const {
  const auto found = leases_.find(lease);
  return found != leases_.end() ? found->second.served.get() : nullptr;
}

const ServedLease* Responder::first_lease_of(Incarnation origin) const {
  const auto first = by_term_.lower_bound({origin, 0, std::nullopt});
  return first != by_term_.end() && std::get<0>(first->first) == origin ? find(first->second) : nullptr;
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

void Responder::break_off(const std::function<bool(const Payload&)>& is_doomed, const Error& why) {
  for (const LeaseInfo& lease : leases()) find(lease.client->lease)->replies().break_off(is_doomed, why);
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
  // A client that is owed a reply asks several times a second. Owners often leave such leases behind.
  static constexpr Duration kSilenceOfTheDead = std::chrono::seconds(1);
  return std::ranges::all_of(leases_, [this](const auto& entry) {
    const auto& [served, expires] = entry.second;
    const bool is_dead = config_.roster && expires - served->client()->ttl + kSilenceOfTheDead < next_tick_;
    return is_dead || served->all_delivered();
  });
}

std::vector<Responder::LeaseInfo> Responder::leases() const {
  std::vector<LeaseInfo> all;
  all.reserve(leases_.size());
  for (const auto& [id, lease] : leases_)
    all.push_back({lease.served->client(), lease.expires, lease.served->route()});
  return all;
}

}  // namespace tensorhold
