#include "services/owner/dispatcher.h"

#include <algorithm>

#include "client/state.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/overloaded.h"
#include "services/admin/reports.h"

namespace tensorhold {
namespace {

constexpr std::array<std::string_view, 2> kRejectionNames = {"not_finite", "malformed"};
constexpr std::string_view kStalePush = "stale";

// What is still at work by then ends with its outcome unknown.
constexpr Duration kLongestWaitForQuiet = std::chrono::seconds(10);

Future<Answer> now(Result result = {}) { return ready_future(Answer{std::move(result)}); }

}  // namespace

Dispatcher::Dispatcher(Config config, Recovered recovered)
    : config_(std::move(config)),
      host_(*config_.host),
      started_(host_.now()),
      history_(std::move(recovered.history)),
      responder_(responder_config(std::move(recovered.farewells)), *host_.pool),
      references_(config_.host, config_.requester),
      client_(std::make_shared<Client::State>(references_.holder())),
      calls_(config_.host, references_, client_, config_.registry),
      parts_(config_.host),
      sets_(config_.host, parts_),
      tables_(config_.host, parts_),
      directory_(config_.host, parts_),
      names_(config_.host, references_, directory_),
      recorder_(config_.host),
      installer_(config_.host, parts_, directory_, sets_, tables_,
                 [this](const Record& record, Dict tensors) { names_.restore(record, std::move(tensors)); }),
      checkpoints_(config_.host, config_.checkpoints, installer_, config_.log, recovered.rolled_back),
      backups_(config_.host, installer_),
      states_(config_.host, parts_, installer_),
      imports_(config_.host, parts_, tables_),
      permissions_(parts_, directory_, config_.log) {
  if (config_.keyring) permissions_.set_keys(config_.keyring->authorized());
  // No part is in anyone's turn yet, so each is installed at once.
  for (Loaded& object : recovered.objects) installer_.install(std::move(object)).get();
  for (const std::string_view reason : kRejectionNames) counts_.pushes_rejected[reason] = 0;
  counts_.pushes_rejected[kStalePush] = 0;
}

Responder::Config Dispatcher::responder_config(Farewells farewells) {
  return {
      .identity = {.incarnation = host_.incarnation,
                   .cluster = host_.map.id(),
                   .epoch = host_.map.epoch(),
                   .members = host_.map.members(),
                   .member = host_.self,
                   .max_payload_bytes = config_.max_payload_bytes,
                   .history = history_,
                   .share_bytes = config_.share_bytes,
                   .rendezvous = config_.regions ? config_.regions->name() : 0},
      .limits = config_.limits,
      .random_id = host_.random_id,
      .read = [](const Request& request) { return std::make_shared<IncomingRequest>(request); },
      .landing =
          [this](const ReceivedRequest& received) {
            return landing_for(static_cast<const IncomingRequest&>(received));
          },
      .knows = [this](const KeyId& key) { return permissions_.knows(key); },
      .claim = [this](RegionId region) { return config_.regions ? config_.regions->claim(region) : nullptr; },
      .started = started_,
      .farewells = std::move(farewells)};
}

// Decides before anything is allocated. What is meant for a GPU goes there a chunk at a time, while the next
// is on the network.
Device Dispatcher::landing_for(const IncomingRequest& incoming) const {
  const Request& request = incoming.request();
  const Operation& operation = incoming.operation;
  permissions_.require(incoming);
  if (const auto* put = std::get_if<op::Put>(&operation)) {
    require_served(put->device, host_.gpus);
    if (put->device.is_host()) require_room_for_object(request.payload_bytes);
    return landing_of(put->value, put->device);
  }
  if (const auto* write = std::get_if<op::CreateShard>(&operation)) {
    require_served(write->spec.device, host_.gpus);
    if (write->spec.device.is_host()) require_room_for_object(request.payload_bytes);
    return write->spec.device;
  }
  const auto* access = std::get_if<op::SetRequest>(&operation);
  if (access == nullptr || host_.gpus.empty()) return {};
  const auto found = parts_.entries().find(access->set);
  return found != parts_.entries().end() ? found->second->spec().device : Device();
}

void Dispatcher::on_message(const Route& route, const Message& message, const KeyId& key) {
  responder_.on_message(route, message, host_.now(), effects_, key);
  apply();
}

void Dispatcher::on_keys_reloaded() {
  permissions_.set_keys(config_.keyring->authorized());
  for (const Responder::LeaseInfo& lease : responder_.leases()) {
    if (!permissions_.knows(lease.client->key))
      responder_.end(lease.client->lease, LeaseEnd::kRevoked, effects_);
  }
  apply();
}

void Dispatcher::on_tick() {
  const Time now = host_.now();
  responder_.on_tick(now, effects_);
  apply();
  references_.on_tick(now);
  recorder_.on_tick(now);
  holdings_scan_.step(forks(), config_.leak_after, now);
  sets_.on_tick(now);
  tables_.on_tick(now);
  backups_.on_tick(now);
  checkpoints_.on_tick(now);
  host_.pool->on_tick(now);
  if (quiet_ && (now >= quiet_by_ || !responder_.is_state_in_use())) {
    std::exchange(quiet_, std::nullopt)->set_value();
  }
  if (drained_ && responder_.all_delivered()) std::exchange(drained_, std::nullopt)->set_value();
}

Time Dispatcher::next_tick() const {
  if (holdings_scan_.under_way()) return Time::min();
  return std::min({responder_.next_tick(), references_.table().next_tick(), recorder_.next_tick(),
                   sets_.next_tick(), tables_.next_tick(), backups_.next_tick(), checkpoints_.next_tick(),
                   host_.pool->next_trim(), quiet_ ? quiet_by_ : kNever});
}

MetricsSnapshot Dispatcher::scrape() {
  holdings_scan_.start();
  holdings_scan_.step(forks(), config_.leak_after, host_.now());
  return Reports(*this).metrics();
}

// Note [A still owner]
// The last checkpoint has what no other has: open rounds, whose sums a step unscales in place, and whose
// workers must match those sums. So nothing may change while it is written. The goodbye ends the requests,
// and halting ends what time does: graces, workers that stay away, and sweeps. That starts here already,
// since a worker whose push is put off cannot meet a grace. The next incarnation starts each grace again.
Future<> Dispatcher::drain() {
  draining_ = true;
  if (checkpoints_.enabled()) {
    sets_.halt();
    tables_.halt();
  }
  if (!drained_) drained_.emplace();
  return drained_->future();
}

Future<> Dispatcher::stop() {
  if (!checkpoints_.enabled()) co_return;
  quiet_by_ = host_.now() + kLongestWaitForQuiet;
  const Future<> quiet = quiet_.emplace().future();
  co_await quiet;  // in the very tick that finds it so
  const CleanStop mark{.history = history_, .farewells = responder_.say_goodbye(host_.now(), effects_)};
  apply();
  const Future<> saved = checkpoints_.stop(mark);
  co_await on(host_.loop, saved);
}

bool Dispatcher::empty() const {
  return responder_.lease_count() == 0 && references_.table().empty() && calls_.idle() && sets_.idle() &&
         names_.idle() && backups_.idle() && states_.idle() && imports_.idle() && parts_.entries().empty() &&
         directory_.entries().empty() && active_ == 0;
}

// Handling one event may add more, which wait their turn here.
void Dispatcher::apply() {
  for (const auto& [route, message] : effects_.sends) config_.send(route, message);
  effects_.sends.clear();
  if (std::exchange(applying_, true)) return;
  while (!effects_.events.empty()) {
    const Responder::Event event = std::move(effects_.events.front());
    effects_.events.pop_front();
    std::visit(Overloaded{
                   [&](const Responder::Granted& granted) {
                     references_.on_lease_start(*granted.client);
                     sets_.on_lease_start(*granted.client);
                     log(LogLevel::kDebug, fmt::format("granted a lease to '{}'", granted.client->holder));
                   },
                   [&](const Responder::Ended& ended) { on_ended(ended); },
                   [&](const Responder::TurnedAway& away) {
                     log(LogLevel::kWarning,
                         fmt::format("turned '{}' away: {}", away.holder, away.why.what()));
                   },
                   [&](const Responder::Admitted& admitted) {
                     on_admitted(std::static_pointer_cast<IncomingRequest>(admitted.incoming));
                   },
                   [&](const Responder::Settled& settled) {
                     references_.raise_watermark(settled.origin, settled.request);
                   },
                   [](const Responder::Abandoned& abandoned) { abandoned.incoming->abandon(); },
                   [](const Responder::Released&) {},
                   [&](const Responder::Held& held) {
                     when_done_on(host_.loop, held.until, [this, lease = held.lease](const Future<>&) {
                       responder_.resume(lease, effects_);
                       apply();
                     });
                   },
               },
               event);
  }
  applying_ = false;
}

void Dispatcher::on_ended(const Responder::Ended& ended) {
  const ClientInfo& client = *ended.client;
  const std::string who = fmt::format("'{}' (pid {} on {})", client.holder, client.pid, client.host);
  backups_.on_lease_end(client.lease);
  states_.on_lease_end(client.lease);
  imports_.on_lease_end(client.lease);
  switch (ended.reason) {
    case LeaseEnd::kGoodbye:  // its client stays a worker
      return references_.on_lease_end(client, Reclaim::kHeldAtClose);
    case LeaseEnd::kExpired:
      if (client.holder != "psctl") ++counts_.leases_expired;  // an operator's Ctrl-C is no crashing job
      if (config_.regions) config_.regions->sweep();  // it may have died between an offer and its notice
      log(LogLevel::kWarning, fmt::format("the lease of {} expired; freeing what it held", who));
      sets_.on_lease_end(client.lease, "died (its lease expired)");
      return references_.on_lease_end(client, Reclaim::kLeaseExpired);
    case LeaseEnd::kRevoked:
      log(LogLevel::kInfo, fmt::format("the lease of {} was revoked; freeing what it held", who));
      sets_.on_lease_end(client.lease, "had its lease revoked");
      return references_.on_lease_end(client, Reclaim::kRevoked);
    case LeaseEnd::kClosed:
      log(LogLevel::kDebug, fmt::format("{} closed its lease", who));
      sets_.on_lease_end(client.lease, "closed its client");
      return references_.on_lease_end(client, Reclaim::kHeldAtClose);
  }
}

// After one request of a lease, all are, since they may depend on it. This owner's own client ends with it.
bool Dispatcher::is_for_the_next_incarnation(const IncomingRequest& incoming) const {
  const ClientInfo& client = *incoming.client;
  return draining_ && checkpoints_.enabled() && client.origin != config_.requester->config().hello.origin &&
         (incoming.traits.drain == Drain::kDrainStops || responder_.has_deferred(client.lease));
}

void Dispatcher::on_admitted(const IncomingPtr& incoming) {
  if (is_for_the_next_incarnation(*incoming)) return responder_.defer(*incoming, effects_);
  incoming->admitted = host_.now();
  recorder_.on_admitted(*incoming);
  ++active_;
  const ContextScope context({.trace = incoming->trace, .observed = incoming->request().observed});
  const Future<Answer> outcome = [&] {
    try {
      return serve(incoming);
    } catch (...) {
      return failed_future<Answer>(Error::current());
    }
  }();
  references_.raise_watermark(incoming->client->origin, incoming->request().id);
  when_done_on(host_.loop, outcome,
               [this, incoming](const Future<Answer>& done) { answer(*incoming, done); });
}

Future<Answer> Dispatcher::serve(const IncomingPtr& incoming) {
  const Operation& operation = incoming->operation;
  if (incoming->refusal) throw *incoming->refusal;
  if (draining_ && incoming->traits.drain == Drain::kDrainStops) throw unavailable("the owner is stopping");
  return std::visit(
      Overloaded{
          [&](const op::Unreadable& strange) -> Future<Answer> {
            throw invalid_argument("cannot read the request: {}", strange.reason);
          },
          [&](const op::Put& put) { return references_.put(incoming, put); },
          [&](const op::Fetch& fetch) { return references_.fetch(incoming, fetch); },
          [&](const op::Fork& fork) { return references_.fork(incoming, fork); },
          [&](const op::Drop& drop) {
            references_.drop(*incoming, drop);
            return now();
          },
          [&](const op::Call& call) { return calls_.call(incoming, call); },
          [&](const op::Share& share) { return now(references_.share(*incoming, share)); },
          [&](const op::Adopt& adopt) { return now(references_.adopt(*incoming, adopt)); },
          [&](const op::Bind& bind) { return names_.bind(incoming, bind); },
          [&](const op::Lookup& lookup) { return ready_future(names_.lookup(lookup)); },
          [&](const op::Publish& publish) { return names_.publish(incoming, publish); },
          [&](const op::Latest& latest) { return names_.latest(incoming, latest); },
          [&](const op::Select& select) { return ready_future(references_.select(*incoming, select)); },
          [&](const op::Open& open) {
            return directory_.open(incoming, open, permissions_.has_role(*incoming->client, Role::kWorker));
          },
          [&](const op::CreateShard& write) { return parts_.write(incoming, write); },
          [&](const op::Commit& commit) {
            directory_.commit(commit);
            return now();
          },
          [&](const op::Unname& unname) { return now(directory_.unname(unname.name)); },
          [&](const op::ListGenerations& survey) {
            parts_.require_not_orphaned(survey.name, survey.home_history);
            return now(parts_.survey(survey.name));
          },
          [&](const op::Remove& remove) {
            parts_.remove(remove.set);
            sets_.on_removed(remove.set);
            return now();
          },
          [&](const op::SetRequest& access) { return sets_.access(incoming, access); },
          [&](const op::Leave& leave) { return sets_.leave(incoming, leave); },
          [&](const op::Rows& rows) { return tables_.access(incoming, rows); },
          [&](const op::Scan& scan) { return tables_.scan(incoming, scan); },
          [&](const op::Configure& change) { return configure(incoming, change); },
          [&](const op::CountRejectedPush& reject) {
            count_rejection(reject.reason);
            return now();
          },
          [&](const op::Inspect& inspect) { return report(incoming, inspect); },
          [&](const op::Revoke& revocation) { return now(revoke(*incoming, revocation)); },
          [&](const op::Record& record) { return recorder_.record(incoming, record); },
          [&](const op::Checkpoint& checkpoint) { return checkpoints_.serve(incoming, checkpoint); },
          [&](const op::Dump& dump) {
            return backups_.dump(incoming, dump).then([this](const Future<Value>& item) {
              return references_.answer_with(item.get());
            });
          },
          [&](const op::Load& load) { return backups_.load(incoming, load); },
          [&](const op::ReadState& read) {
            return states_.read(incoming, read).then([this](const Future<Value>& page) {
              return references_.answer_with(page.get());
            });
          },
          [&](const op::WriteState& write) { return states_.write(incoming, write); },
          [&](const op::Import& step) { return imports_.serve(incoming, step); },
      },
      operation);
}

void Dispatcher::answer(const IncomingRequest& incoming, const Future<Answer>& outcome) {
  const Time now = host_.now();
  const Error* const failure = outcome.error();
  Answer given = failure != nullptr ? Answer{attribute(*failure, incoming, host_.name())}
                                    : std::move(*state_of(outcome)->value);
  const auto* created = std::get_if<result::Created>(&given.result);
  count(incoming, created != nullptr && created->failure ? &*created->failure : failure, now);

  Reply reply = encode_result(incoming.request().id, given.result);
  recorder_.on_answered(incoming, now, reply);
  counts_.received_bytes += incoming.request().payload_bytes;
  counts_.sent_bytes += given.payload.bytes();
  responder_.answer(incoming.client->lease, std::move(reply), std::move(given.payload), std::move(given.kept),
                    effects_);
  apply();
}

void Dispatcher::count(const IncomingRequest& incoming, const Error* failure, Time now) {
  --active_;
  MethodStats& stats = counts_.methods[incoming.traits.method];
  ++stats.by_code[failure != nullptr ? name_of(failure->code()) : "OK"];
  stats.seconds.add(to_seconds(now - incoming.arrived));

  if (failure == nullptr || incoming.traits.effect != Effect::kPushes) return;
  if (failure->code() == Code::kInvalidArgument) count_rejection(op::CountRejectedPush::Reason::kMalformed);
  if (failure->code() == Code::kStale) ++counts_.pushes_rejected[kStalePush];
}

void Dispatcher::count_rejection(op::CountRejectedPush::Reason reason) {
  ++counts_.pushes_rejected[kRejectionNames.at(static_cast<std::size_t>(reason))];
}

Future<Answer> Dispatcher::report(IncomingPtr incoming, const op::Inspect& inspect) {
  if (inspect.topic == "status" || inspect.topic == "checkpoints") {
    const Future<> looked = checkpoints_.look();
    co_await on(host_.loop, looked);
  }
  // After the tasks that earlier requests have queued, so that a report shows all their effects.
  const Future<> caught_up = run_on(*host_.loop, [] {});
  co_await caught_up;
  co_return references_.answer_with(Reports(*this).on(*incoming, inspect));
}

Future<Answer> Dispatcher::configure(const IncomingPtr& incoming, const op::Configure& configure) {
  return parts_.at(configure.set)->shard ? tables_.configure(incoming, configure)
                                         : sets_.configure(incoming, configure);
}

result::Number Dispatcher::revoke(const IncomingRequest& incoming, const op::Revoke& revoke) {
  result::Number ended = 0;
  for (const Responder::LeaseInfo& lease : responder_.leases()) {
    const ClientInfo& client = *lease.client;
    if (client.lease == incoming.client->lease) continue;  // or the answer could not be given
    if (client.holder != revoke.holder && lease_name(client.lease) != revoke.holder) continue;
    responder_.end(client.lease, LeaseEnd::kRevoked, effects_);
    ++ended;
  }
  return ended;
}

}  // namespace tensorhold
