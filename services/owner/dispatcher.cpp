#include "services/owner/dispatcher.h"

#include <algorithm>

#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/overloaded.h"
#include "core/recycling.h"

namespace tensorhold {
namespace {

bool may_have_written(const IncomingRequest& incoming) {
  return incoming.request().resent && incoming.handling.retry == Retry::kRetryInSession;
}

}  // namespace

Dispatcher::Dispatcher(Config config, Recovered recovered)
    : config_(std::move(config)),
      host_(*config_.host),
      responder_(responder_config(), *host_.pool),
      references_(config_.host, config_.requester),
      client_(std::make_shared<Client::State>(references_.holder())),
      calls_(config_.host, references_, client_, config_.registry),
      head_(config_.host,
            {.checkpoints = config_.checkpoints,
             .log = config_.log,
             .may_create =
                 [this](const ClientInfo& client) { return permissions_.has_role(client, Role::kWorker); },
             .journal_thread = config_.journal_thread},
            references_, std::move(recovered)),
      permissions_(head_.partition(), config_.log),
      recorder_(config_.host),
      admin_({config_.host, responder_, effects_, references_, calls_, head_, counts_, config_.keyring,
              config_.leak_after, config_.threads, config_.is_in_shared_memory}),
      shutdown_(config_.host, responder_, head_, config_.requester->config().hello.origin) {
  if (config_.keyring) permissions_.set_keys(config_.keyring->authorized());
}

Responder::Config Dispatcher::responder_config() {
  return {
      .identity = {.incarnation = host_.incarnation,
                   .cluster = host_.map.id(),
                   .epoch = host_.map.epoch(),
                   .members = host_.map.members(),
                   .member = host_.self,
                   .max_payload_bytes = config_.max_payload_bytes,
                   .share_bytes = config_.share_bytes,
                   .rendezvous = config_.regions ? config_.regions->name() : 0},
      .limits = config_.limits,
      .random_id = host_.random_id,
      .read = [](const Request& request) { return make_recycled<IncomingRequest>(request); },
      .landing =
          [this](const ReceivedRequest& received) {
            return landing_for(static_cast<const IncomingRequest&>(received));
          },
      .copiers = host_.workers,
      .knows = [this](const KeyId& key) { return permissions_.knows(key); },
      .claim = [this](RegionId region) { return config_.regions ? config_.regions->claim(region) : nullptr; },
      .started = host_.now(),
      .history = [this] { return partition().history(); }};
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
  const ShardPtr shard = partition().shards().find(access->set);
  return shard && !shard->follows_home() ? shard->spec().device : Device();  // a call is staged on the host
}

// --- Events ---

void Dispatcher::on_message(const Route& route, const Message& message, const KeyId& key) {
  responder_.on_message(route, message, host_.now(), effects_, key);
  apply_effects();
}

void Dispatcher::on_keys_reloaded() {
  permissions_.set_keys(config_.keyring->authorized());
  for (const Responder::LeaseInfo& lease : responder_.leases()) {
    if (!permissions_.knows(lease.client->key))
      responder_.end(lease.client->lease, LeaseEnd::kRevoked, effects_);
  }
  apply_effects();
}

void Dispatcher::on_tick() {
  const Time now = host_.now();
  responder_.on_tick(now, effects_);
  apply_effects();
  references_.on_tick(now);
  recorder_.on_tick(now);
  admin_.on_tick(now);
  head_.on_tick(now);
  host_.pool->on_tick(now);
  shutdown_.on_tick(now);
}

Time Dispatcher::next_tick() const {
  return std::min({responder_.next_tick(), references_.table().next_tick(), recorder_.next_tick(),
                   admin_.next_tick(), head_.next_tick(), host_.pool->next_trim(), shutdown_.next_tick()});
}

Future<> Dispatcher::stop() {
  return shutdown_.stop([this] {
    responder_.say_goodbye(effects_);
    apply_effects();
  });
}

bool Dispatcher::empty() const {
  return responder_.lease_count() == 0 && references_.table().empty() && calls_.idle() && head_.empty() &&
         counts_.active() == 0;
}

// Handling one event may add more, which wait their turn here.
void Dispatcher::apply_effects() {
  for (const auto& [route, message] : effects_.sends) config_.send(route, message);
  effects_.sends.clear();
  if (std::exchange(applying_, true)) return;
  while (!effects_.events.empty()) {
    const Responder::Event event = std::move(effects_.events.front());
    effects_.events.pop_front();
    std::visit(Overloaded{
                   [&](const Responder::Granted& granted) { on_granted(granted.client); },
                   [&](const Responder::Ended& ended) { on_ended(*ended.client, ended.reason); },
                   [&](const Responder::TurnedAway& away) {
                     config_.log(LogLevel::kWarning,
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
                       apply_effects();
                     });
                   },
               },
               event);
  }
  applying_ = false;
}

// --- Leases ---

void Dispatcher::on_granted(const std::shared_ptr<const ClientInfo>& client) {
  references_.on_lease_start(*client);
  head_.on_lease_start(client);
  config_.log(LogLevel::kDebug, fmt::format("granted a lease to '{}'", client->holder));
}

void Dispatcher::on_ended(const ClientInfo& client, LeaseEnd reason) {
  const std::string who = fmt::format("'{}' (pid {} on {})", client.holder, client.pid, client.host);
  head_.on_lease_end(client, reason);
  switch (reason) {
    case LeaseEnd::kExpired:
      if (client.holder != "psctl") counts_.on_lease_expired();  // an operator's Ctrl-C is no crashing job
      if (config_.regions) config_.regions->sweep();  // it may have died between an offer and its notice
      config_.log(LogLevel::kWarning, fmt::format("the lease of {} expired; freeing what it held", who));
      return references_.on_lease_end(client, Reclaim::kLeaseExpired);
    case LeaseEnd::kRevoked:
      config_.log(LogLevel::kInfo, fmt::format("the lease of {} was revoked; freeing what it held", who));
      return references_.on_lease_end(client, Reclaim::kRevoked);
    case LeaseEnd::kClosed:
      config_.log(LogLevel::kDebug, fmt::format("{} closed its lease", who));
      [[fallthrough]];
    case LeaseEnd::kGoodbye:
      return references_.on_lease_end(client, Reclaim::kHeldAtClose);
  }
}

// --- Requests ---

void Dispatcher::on_admitted(const IncomingPtr& incoming) {
  if (shutdown_.defers(*incoming)) return responder_.defer(*incoming, effects_);
  incoming->admitted = host_.now();
  recorder_.on_admitted(*incoming);
  counts_.on_admitted();
  const ContextScope context({.trace = incoming->trace, .observed = incoming->request().observed});
  const Future<Answer> outcome = [&] {
    try {
      return serve(incoming);
    } catch (...) {
      return failed_future<Answer>(Error::current());
    }
  }();
  references_.raise_watermark(incoming->client->origin, incoming->request().id);
  when_done_on(host_.loop, outcome, [this, incoming](const Future<Answer>& done) { answer(incoming, done); });
}

Future<Answer> Dispatcher::serve(const IncomingPtr& incoming) {
  if (may_have_written(*incoming)) {
    if (std::optional<Answer> recalled = head_.recall(*incoming)) return ready_future(std::move(*recalled));
  }
  if (incoming->refusal) throw *incoming->refusal;
  if (shutdown_.refuses(*incoming)) throw unavailable("the owner is stopping");
  if (incoming->traits.scope == Scope::kToPartition && incoming->partition != partition().id()) {
    throw invalid_argument("partition {} is not here", incoming->partition);
  }
  return std::visit(Overloaded{
                        [](const op::Unreadable& strange) -> Future<Answer> {
                          throw invalid_argument("cannot read the request: {}", strange.reason);
                        },
                        [&](const auto& operation) {
                          return route(references_, incoming, operation, head_, references_, calls_, admin_,
                                       recorder_, counts_);
                        },
                    },
                    incoming->operation);
}

// With `--journal sync`, nothing leaves the partition before all that it may reflect is synced.
void Dispatcher::answer(const IncomingPtr& incoming, const Future<Answer>& outcome) {
  if (incoming->traits.scope != Scope::kToPartition) return send_answer(*incoming, outcome, 0);
  const std::uint64_t entry = partition().kept_entry();
  if (!head_.syncer().must_wait()) return send_answer(*incoming, outcome, entry);
  when_done_on(host_.loop, head_.syncer().synced(), [this, incoming, outcome, entry](const Future<>& synced) {
    const Error* const failure = synced.error();
    failure != nullptr ? send_answer(*incoming, failed_future<Answer>(*failure), 0)
                       : send_answer(*incoming, outcome, entry);
  });
}

void Dispatcher::send_answer(const IncomingRequest& incoming, const Future<Answer>& outcome,
                             std::uint64_t entry) {
  const Time now = host_.now();
  const Error* const failure = outcome.error();
  Answer given = failure != nullptr ? Answer{attribute(*failure, incoming, host_.name())}
                                    : std::move(*state_of(outcome)->value);
  if (failure != nullptr && failure->outcome() == Outcome::kNotRun && may_have_written(incoming))
    given.result = std::get<Error>(given.result).at(host_.name(), head_.outcome_of(incoming));
  counts_.on_answered(incoming, given, failure, now);
  Reply reply = encode_result(incoming.request().id, given.result);
  reply.entry = entry;
  recorder_.on_answered(incoming, now, reply);
  responder_.answer(incoming.client->lease, std::move(reply), std::move(given.payload), std::move(given.kept),
                    effects_);
  apply_effects();
}

}  // namespace tensorhold
