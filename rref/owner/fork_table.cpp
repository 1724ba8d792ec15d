#include "rref/owner/fork_table.h"

#include "core/fail.h"
#include "rref/holder/ticket.h"

namespace tensorhold {
namespace {

constexpr std::size_t kForksPerStep = 512;  // about 0.1 ms
constexpr Duration kReviewPeriod = std::chrono::milliseconds(100);

Error freed(const ObjectId& id) {
  return expired("the object {} is gone: its last holder dropped it or died", id.to_string());
}

}  // namespace

ForkTable::ForkTable(std::string owner, Incarnation incarnation, Time now)
    : owner_(std::move(owner)), incarnation_(incarnation), objects_(now) {
  holdings_[kOwnForks].holder = owner_;
  holdings_[kTickets].holder = "(ticket)";
}

// --- Leases ---

void ForkTable::on_lease_start(const ClientInfo& client) {
  Holding& holding = holdings_[client.lease];
  holding.holder = client.holder;
  holding.pid = client.pid;
  ++origins_[client.origin].leases;
}

void ForkTable::on_lease_end(const ClientInfo& client, Reclaim reason) {
  ended_.emplace_back(client.lease, reason);
  if (--origins_.at(client.origin).leases == 0) origins_.erase(client.origin);
}

void ForkTable::raise_watermark(Incarnation origin, RequestId request, TableEffects& out) {
  RequestId& watermark = origins_.at(origin).watermark;
  watermark = std::max(watermark, request);
  // An object up to the watermark that is still awaited will never be created: its request was cancelled.
  for (;;) {
    const auto passed = awaited_.lower_bound({origin, 0});
    if (passed == awaited_.end() || passed->first > ObjectId{origin, request}) return;
    give_up_on(ObjectId(passed->first), out);
  }
}

void ForkTable::on_tick(Time now, TableEffects& out) {
  if (!ended_.empty()) {
    const auto [lease, reason] = ended_.front();
    Holding& holding = holdings_.at(lease);
    reclaim(holding, 0, kForksPerStep, reason, now, out);
    if (holding.forks.empty()) {
      holdings_.erase(lease);
      ended_.pop_front();
    }
  }
  for (std::size_t i = 0;
       i < kForksPerStep && !ticket_expiries_.empty() && ticket_expiries_.begin()->first <= now; ++i) {
    reclaim(holdings_.at(kTickets), end_ticket(ticket_expiries_.begin()->second), 1, Reclaim::kTicketExpired,
            now, out);
  }
  if (now >= next_review_) {
    std::vector<ObjectId> hopeless;
    for (const auto& [id, awaited] : awaited_) {
      if (now >= awaited.patient_until && !origins_.contains(id.origin)) hopeless.push_back(id);
    }
    for (const ObjectId& id : hopeless) give_up_on(id, out);
    next_review_ = awaited_.empty() ? kNever : now + kReviewPeriod;
  }
}

Time ForkTable::next_tick() const {
  if (!ended_.empty()) return Time::min();
  return ticket_expiries_.empty() ? next_review_ : std::min(next_review_, ticket_expiries_.begin()->first);
}

void ForkTable::reclaim(Holding& holding, ForkId first, std::size_t count, Reclaim reason, Time now,
                        TableEffects& out) {
  // Neighbouring forks mostly come from one call site, so the log gets one entry for each run of them.
  for (auto fork = holding.forks.lower_bound(first); count > 0 && fork != holding.forks.end();) {
    const CallSites::Id label = fork->second.label;
    ReclaimLog::Group group{holding.holder, call_sites_.site(label), reason};
    ReclaimLog::Tally tally{.last = now};
    for (; count > 0 && fork != holding.forks.end() && fork->second.label == label; --count) {
      ++tally.forks;
      tally.bytes += remove_fork(fork->second, out);
      fork = holding.forks.erase(fork);
    }
    reclaimed_.add(std::move(group), tally);
  }
}

// --- Objects and forks ---

Future<Value> ForkTable::create(const ClientInfo& creator, RequestId request, const Label& label, Time now,
                                TableEffects& out) {
  const ObjectId id{creator.origin, request};
  if (request <= origins_.at(creator.origin).watermark) throw invalid_argument("request ids must rise");
  Object* object = objects_.find(id);
  if (object == nullptr) {
    object = &objects_.add(id, now);
  } else if (auto awaited = awaited_.extract(id)) {
    out.completions.emplace_back(std::move(awaited.mapped().created), Value());
  } else {
    objects_.reopen(*object, out);  // give_up_on() failed it, but its forks remain
  }
  add_fork({creator.lease, request}, *object, label, now);
  return ObjectStore::value_of(*object);
}

// The owner's incarnation serves as the origin, since no client has it.
WireRef ForkTable::host(Hosted value, const Label& label, Time now, TableEffects& out) {
  const ForkId fork = mint_fork_id();
  const ObjectId id{incarnation_, fork};
  add_fork({kOwnForks, fork}, objects_.add(id, now), label, now);
  objects_.finish(id, Value(std::move(value)), out);
  return {.object = id, .incarnation = incarnation_, .fork = fork};
}

Future<Value> ForkTable::replace(const WireRef& ref, Hosted value, Time now, TableEffects& out) {
  Object& object = used_object(kOwnForks, ref, now);
  const Future<Value> present = ObjectStore::value_of(object);
  if (present.done() && present.get().get_if<Hosted>() == nullptr)
    objects_.replace(object, std::move(value), out);
  return ObjectStore::value_of(object);
}

Future<Value> ForkTable::fork(ForkKey key, const WireRef& ref, const Label& label, Time now,
                              Duration patience) {
  require_same_incarnation(ref.incarnation, "the reference");
  if (holdings_.at(key.lease).forks.contains(key.id)) throw invalid_argument("request ids must rise");
  Object* object = objects_.find(ref.object);
  if (object == nullptr) {
    // See Note [Watermark].
    const auto origin = origins_.find(ref.object.origin);
    const bool admitted = origin != origins_.end() && origin->second.watermark >= ref.object.request;
    const bool was_created = admitted || ref.incarnation != 0;
    if (was_created) throw freed(ref.object);
    object = &objects_.add(ref.object, now);
    awaited_.emplace(ref.object, Awaited{{}, now + patience});
    next_review_ = std::min(next_review_, now + kReviewPeriod);
  }
  add_fork(key, *object, label, now);
  const auto awaited = awaited_.find(ref.object);
  return awaited != awaited_.end() ? awaited->second.created.future() : ready_future(Value());
}

void ForkTable::give_up_on(const ObjectId& id, TableEffects& out) {
  const Error error = expired("the object {} was never created: its creator gave up or died", id.to_string());
  out.completions.emplace_back(std::move(awaited_.extract(id).mapped().created), error);
  objects_.finish(id, error, out);
}

Future<Value> ForkTable::use(LeaseId lease, const WireRef& ref, Time now) {
  return ObjectStore::value_of(used_object(lease, ref, now));
}

Object& ForkTable::used_object(LeaseId lease, const WireRef& ref, Time now) {
  require_same_incarnation(ref.incarnation, "the reference");
  Object* object = nullptr;
  if (ref.fork == 0) {
    object = objects_.find(ref.object);
    if (object == nullptr) throw freed(ref.object);
  } else {
    auto& forks = holdings_.at(lease).forks;
    const auto fork = forks.find(ref.fork);
    if (fork == forks.end() || fork->second.object->id != ref.object) {
      throw expired(
          "the reference {} has expired: the lease that held it on {} ended, or its creation was given up",
          ref.object.to_string(), owner_);
    }
    fork->second.used = objects_.tick(now);
    object = fork->second.object;
  }
  objects_.touch(*object, now);
  return *object;
}

void ForkTable::require_same_incarnation(Incarnation incarnation, std::string_view what) const {
  if (incarnation != 0 && incarnation != incarnation_) {
    throw owner_lost("{} has restarted, and {} died with it; make the object again", owner_, what);
  }
}

void ForkTable::add_fork(ForkKey key, Object& object, const Label& label, Time now) {
  auto& forks = holdings_.at(key.lease).forks;
  const auto [fork, is_new] = forks.try_emplace(key.id);
  if (!is_new) return;  // only a peer that repeats its ids gets here
  fork->second = {&object, call_sites_.acquire(label), objects_.tick(now), objects_.tick(now)};
  ++object.forks;
  ++fork_count_;
  objects_.touch(object, now);
  if (!label.name.empty()) objects_.count_name(object, 1);
}

void ForkTable::drop(ForkKey key, TableEffects& out) {
  if (auto fork = holdings_.at(key.lease).forks.extract(key.id)) remove_fork(fork.mapped(), out);
}

// Gives the bytes that this frees.
std::uint64_t ForkTable::remove_fork(const HeldFork& held, TableEffects& out) {
  Object& object = *held.object;
  if (!call_sites_.name(held.label).empty()) objects_.count_name(object, -1);
  call_sites_.release(held.label);
  --fork_count_;
  if (--object.forks > 0) return 0;
  if (awaited_.contains(object.id)) give_up_on(object.id, out);
  const std::uint64_t bytes = object.bytes;
  objects_.remove(object, out);
  return bytes;
}

// --- Tickets ---

void ForkTable::share(LeaseId lease, const op::Share& share, std::uint64_t secret, const Label& label,
                      Time now) {
  check_ticket_terms(share.ttl, share.uses);
  if (tickets_.size() >= kMaxTickets) {
    throw resource_exhausted("{} holds {} tickets, which is its limit; adopt some, or shorten their ttl",
                             owner_, kMaxTickets);
  }
  Object& object = used_object(lease, share.ref, now);
  const TicketState ticket{mint_fork_id(), share.uses, now + share.ttl};
  add_fork({kTickets, ticket.fork}, object, label, now);
  tickets_.emplace(secret, ticket);
  ticket_expiries_.emplace(ticket.expires, secret);
}

ObjectId ForkTable::adopt(ForkKey key, const op::Adopt& adopt, const Label& label, Time now,
                          TableEffects& out) {
  require_same_incarnation(adopt.incarnation, "the ticket");
  const auto ticket = tickets_.find(adopt.ticket);
  if (ticket == tickets_.end() || ticket->second.expires <= now) {
    throw expired("the ticket is used up, or its time has run out; ask for a new one");
  }
  Object& object = *holdings_.at(kTickets).forks.at(ticket->second.fork).object;
  const ObjectId id = object.id;
  add_fork(key, object, label, now);
  if (--ticket->second.uses == 0) drop({kTickets, end_ticket(adopt.ticket)}, out);
  return id;
}

// Gives the ticket's fork, which is still to be removed.
ForkId ForkTable::end_ticket(std::uint64_t secret) {
  const TicketState ticket = tickets_.extract(secret).mapped();
  ticket_expiries_.erase({ticket.expires, secret});
  return ticket.fork;
}

// --- Looking inside ---

ForkTable::Holdings ForkTable::holdings_of(LeaseId lease) const {
  const auto& forks = holdings_.at(lease).forks;
  Holdings holdings{forks.size(), 0};
  for (const auto& [id, held] : forks) holdings.bytes += held.object->bytes;
  return holdings;
}

std::vector<const Object*> ForkTable::held_only_by(const std::vector<LeaseId>& leases) const {
  std::vector<const Object*> found;
  absl::flat_hash_map<const Object*, std::uint32_t> counts;
  for (const LeaseId lease : leases) {
    const auto holding = holdings_.find(lease);
    if (holding == holdings_.end()) continue;
    for (const auto& [id, held] : holding->second.forks) {
      if (held.object->forks == 1 || ++counts[held.object] == held.object->forks)
        found.push_back(held.object);
    }
  }
  return found;
}

std::string ForkTable::holder_of(Source source) const {
  const std::string& name = call_sites_.name(source.second);
  return name.empty() ? holdings_.at(source.first).holder : fmt::format("(name {})", name);
}

std::string ForkTable::program_of(Source source) const {
  std::string holder = holder_of(source);
  const std::string suffix = fmt::format("-{}", holdings_.at(source.first).pid);
  if (holder.size() > suffix.size() && holder.ends_with(suffix)) holder.resize(holder.size() - suffix.size());
  return holder;
}

std::optional<ForkTable::ForkKey> ForkTable::scan(ForkKey from, Time now,
                                                  const std::function<bool(const ForkInfo&)>& visit) const {
  bool wanted = true;
  for (auto holding = holdings_.lower_bound(from.lease); holding != holdings_.end(); ++holding) {
    const auto& forks = holding->second.forks;
    for (auto fork = forks.lower_bound(holding->first == from.lease ? from.id : 0); fork != forks.end();
         ++fork) {
      const ForkKey key{holding->first, fork->first};
      if (!wanted) return key;
      const HeldFork& held = fork->second;
      wanted = visit({{key.lease, held.label},
                      *held.object,
                      objects_.since(held.made, now),
                      objects_.since(held.used, now)});
    }
  }
  return std::nullopt;
}

bool ForkTable::empty() const {
  return objects_.size() == 0 && objects_.bytes() == 0 && fork_count_ == 0 && call_sites_.size() == 0 &&
         awaited_.empty() && tickets_.empty() && ticket_expiries_.empty() && origins_.empty() &&
         ended_.empty() && holdings_.size() == 2;
}

}  // namespace tensorhold
