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

Dispatcher::Dispatcher(Config config, Start start)
    : config_(std::move(config)),
      host_(*config_.host),
      responder_(responder_config(), *host_.pool),
      references_(config_.host, config_.requester),
      client_(std::make_shared<Client::State>(references_.holder())),
      calls_(config_.host, references_, client_, config_.registry),
      permissions_(config_.keyring ? config_.keyring->own().id() : KeyId(), config_.log),
      means_{config_.host,
             references_,
             training_,
             config_.log,
             [this](const ClientInfo& client) { return permissions_.has_role(client, Role::kWorker); },
             {std::bind_front(&Dispatcher::bytes_lacking, this),
              std::bind_front(&Responder::break_off, &responder_)},
             config_.checkpoints,
             config_.journal_thread},
      copies_(make_copies(std::move(start))),
      recorder_(config_.host),
      admin_({config_.host, responder_, effects_, references_, calls_, *copies_, training_, counts_,
              config_.keyring, config_.data_dir, config_.leak_after, config_.threads,
              config_.is_in_shared_memory}),
      shutdown_(config_.host, responder_, *copies_, config_.data_dir.has_value(),
                config_.requester->config().hello.origin) {
  if (config_.keyring) permissions_.set_keys(config_.keyring->authorized());
}

Responder::Config Dispatcher::responder_config() {
  return {
      .identity = {.incarnation = host_.incarnation,
                   .cluster = host_.map.id(),
                   .view = *host_.map.roster()->view(),
                   .member = host_.self,
                   .max_payload_bytes = config_.max_payload_bytes,
                   .share_bytes = config_.share_bytes,
                   .rendezvous = config_.regions ? config_.regions->name() : 0,
                   .keeps_state = config_.data_dir || host_.map.roster()->view()->is_replicated()},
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
      .history =
          [this] {
            return host_.map.is_replicated() ? History() : copies_->served(host_.self)->partition().history();
          },
      .roster = host_.map.is_replicated() ? host_.map.roster() : nullptr,
      .tenure = [this](PartitionId partition) -> std::optional<Tenure> {
        Copy* const copy = host_.map.is_replicated() ? copies_->served(partition) : nullptr;
        if (copy == nullptr) return std::nullopt;
        return Tenure{copy->quarters().host->incarnation, copy->partition().history()};
      }};
}

std::unique_ptr<Copies> Dispatcher::make_copies(Start start) {
  if (auto* joined = std::get_if<MembershipConfig>(&start))
    return membership(means_, std::move(*joined), std::bind_front(&Dispatcher::end_leases_of, this));
  return sole_copy(
      means_,
      {config_.host, config_.checkpoints.disk_thread, config_.journal_thread, config_.checkpoints.directory},
      std::get<Recovered>(std::move(start)));
}

// The head that a lease is with. Null for a lease with a replicated owner's process, and for a head that has
// gone.
Copy* Dispatcher::copy_for(const ClientInfo& client) const {
  if (!host_.map.is_replicated()) return copies_->served(host_.self);
  return client.partition ? copies_->served(*client.partition) : nullptr;
}

std::uint64_t Dispatcher::bytes_lacking(const ObjectKey& version, std::uint64_t bytes) const {
  std::uint64_t lacking = 0;
  for (Copy* copy : copies_->all()) {
    const PartStore::Share* const share = copy->partition().parts().find(version);
    lacking += bytes - std::min(bytes, share != nullptr ? share->bytes : 0);
  }
  return lacking;
}

void Dispatcher::end_leases_of(PartitionId partition) {
  for (const Responder::LeaseInfo& lease : responder_.leases()) {
    if (lease.client->partition == partition)
      responder_.end(lease.client->lease, LeaseEnd::kGoodbye, effects_);
  }
  apply_effects();
}

// Decides before anything is allocated. What is meant for a GPU goes there a chunk at a time, while the next
// is on the network.
Device Dispatcher::landing_for(const IncomingRequest& incoming) const {
  const Request& request = incoming.request();
  const Operation& operation = incoming.operation;
  Copy* const copy = copy_for(*incoming.client);
  permissions_.require(incoming, copy != nullptr ? &copy->partition() : nullptr);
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
  if (is_one_of<op::Offer, op::StagePart>(operation)) require_room_for_object(request.payload_bytes);
  const auto* access = std::get_if<op::SetRequest>(&operation);
  if (access == nullptr || copy == nullptr || host_.gpus.empty()) return {};
  const ShardPtr shard = copy->partition().shards().find(access->set);
  return shard && !shard->follows_home() ? shard->spec().device : Device();  // a call is staged on the host
}

// --- Events ---

void Dispatcher::on_message(const Route& route, const Message& message, const KeyId& key) {
  if (const auto* beat = std::get_if<Heartbeat>(&message)) {
    if (permissions_.is_an_owners(key)) copies_->on_heartbeat(*beat);
    return;
  }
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
  copies_->on_tick(now);
  host_.pool->on_tick(now);
  shutdown_.on_tick(now);
}

Time Dispatcher::next_tick() const {
  return std::min({responder_.next_tick(), references_.table().next_tick(), recorder_.next_tick(),
                   admin_.next_tick(), copies_->next_tick(), host_.pool->next_trim(), shutdown_.next_tick()});
}

Future<> Dispatcher::stop() {
  return shutdown_.stop([this] {
    responder_.say_goodbye(effects_);
    apply_effects();
  });
}

bool Dispatcher::empty() const {
  const auto is_empty = [](Copy* copy) {
    return copy->head() != nullptr ? copy->head()->empty() : copy->partition().empty();
  };
  return responder_.lease_count() == 0 && references_.table().empty() && calls_.idle() &&
         std::ranges::all_of(copies_->all(), is_empty) && counts_.active() == 0;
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
  if (!client->partition) references_.on_lease_start(*client);
  if (Copy* const copy = copy_for(*client)) copy->head()->on_lease_start(client);
  config_.log(LogLevel::kDebug, fmt::format("granted a lease to '{}'", client->holder));
}

void Dispatcher::on_ended(const ClientInfo& client, LeaseEnd reason) {
  const std::string who = fmt::format("'{}' (pid {} on {})", client.holder, client.pid, client.host);
  if (Copy* const copy = copy_for(client)) copy->head()->on_lease_end(client, reason);
  if (!client.partition) {
    references_.on_lease_end(client, reason == LeaseEnd::kExpired   ? Reclaim::kLeaseExpired
                                     : reason == LeaseEnd::kRevoked ? Reclaim::kRevoked
                                                                    : Reclaim::kHeldAtClose);
  }
  // A client's leases with one owner end together, and count as one.
  if (host_.map.is_replicated() &&
      (responder_.has_lease(client.origin) || std::exchange(last_gone_, client.origin) == client.origin))
    return;
  if (reason == LeaseEnd::kExpired && !host_.map.roster()->view()->is_up(host_.self))
    return;  // its clients have turned away
  if (reason == LeaseEnd::kExpired) {
    if (client.holder != "psctl") counts_.on_lease_expired();  // an operator's Ctrl-C is no crashing job
    if (config_.regions) config_.regions->sweep();  // it may have died between an offer and its notice
    config_.log(LogLevel::kWarning, fmt::format("the lease of {} expired; freeing what it held", who));
  } else if (reason == LeaseEnd::kRevoked) {
    config_.log(LogLevel::kInfo, fmt::format("the lease of {} was revoked; freeing what it held", who));
  } else if (reason == LeaseEnd::kClosed) {
    config_.log(LogLevel::kDebug, fmt::format("{} closed its lease", who));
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
  // Only the lease with the process makes objects, and a partition's may be ahead of it.
  if (!incoming->client->partition)
    references_.raise_watermark(incoming->client->origin, incoming->request().id);
  when_done_on(host_.loop, outcome, [this, incoming](const Future<Answer>& done) { answer(incoming, done); });
}

Future<Answer> Dispatcher::serve(const IncomingPtr& incoming) {
  Copy* const copy = incoming->traits.scope == Scope::kToPartition ? copy_for(*incoming->client) : nullptr;
  if (copy != nullptr) incoming->sent_before = copy->parcels_sent();
  if (copy != nullptr && may_have_written(*incoming)) {
    if (std::optional<Answer> recalled = copy->head()->recall(*incoming))
      return ready_future(std::move(*recalled));
  }
  if (incoming->refusal) throw *incoming->refusal;
  if (shutdown_.refuses(*incoming)) throw unavailable("the owner is stopping");
  const bool is_misdirected = incoming->traits.scope == Scope::kToPartition
                                  ? copy == nullptr || incoming->partition != copy->partition().id()
                                  : incoming->client->partition.has_value();
  if (is_misdirected) throw invalid_argument("partition {} is not here", incoming->partition);
  return std::visit(Overloaded{
                        [](const op::Unreadable& strange) -> Future<Answer> {
                          throw invalid_argument("cannot read the request: {}", strange.reason);
                        },
                        [&]<class Op>(const Op& operation) {
                          if constexpr (Serves<Head, Op>) {
                            return route(references_, incoming, operation, *copy->head());
                          } else {
                            return route(references_, incoming, operation, references_, calls_, admin_,
                                         recorder_, counts_, *copies_);
                          }
                        },
                    },
                    incoming->operation);
}

// See Note [Confirmed first]. If the head has gone, so has the lease, and the answer reaches nobody.
void Dispatcher::answer(const IncomingPtr& incoming, const Future<Answer>& outcome) {
  Copy* const copy = incoming->traits.scope == Scope::kToPartition ? copy_for(*incoming->client) : nullptr;
  if (copy == nullptr) return send_answer(*incoming, outcome, 0);
  const std::uint64_t entry = copy->partition().kept_entry();
  if (!copy->must_wait()) return send_answer(*incoming, outcome, entry);
  when_done_on(host_.loop, copy->settled(std::min(incoming->sent_before, copy->parcels_sent())),
               [this, incoming, outcome, entry](const Future<>& settled) {
                 const Error* const failure = settled.error();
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
  if (failure != nullptr && failure->outcome() == Outcome::kNotRun && may_have_written(incoming)) {
    Copy* const copy = copy_for(*incoming.client);
    given.result =
        std::get<Error>(given.result)
            .at(host_.name(), copy != nullptr ? copy->head()->outcome_of(incoming) : Outcome::kUnknown);
  }
  counts_.on_answered(incoming, given, failure, now);
  Reply reply = encode_result(incoming.request().id, given.result);
  reply.entry = entry;
  recorder_.on_answered(incoming, now, reply);
  responder_.answer(incoming.client->lease, std::move(reply), std::move(given.payload), std::move(given.kept),
                    effects_);
  apply_effects();
}

}  // namespace tensorhold
