#include "services/head/head.h"
#include "services/checkpoint/going_back.h"

#include <algorithm>

namespace tensorhold {

Head::Head(Partition& partition, Checkpoints& checkpoints, References& references, TrainingStats& stats,
           Config config)
    : references_(references),
      partition_(partition),
      checkpoints_(checkpoints),
      sessions_(partition_),
      tables_(partition_),
      ballots_(
          partition_,
          [holder = references.holder(), log = config.log](const ShardPtr& set) {
            return go_back(holder, *set, log);
          },
          config.tenures),
      follower_(partition_, tables_, std::move(config.settle), config.tenure, references.holder()),
      sets_(partition_, ballots_, follower_, stats),
      catalog_(partition_, config.may_create),
      bindings_(partition_, references),
      publications_(partition_, references.holder(), stats, config.may_create, std::move(config.memory)),
      installer_(partition_, sets_, tables_, ballots_, follower_,
                 std::bind_front(&Publications::restore, &publications_)),
      cuts_(partition_, follower_, sessions_),
      backups_(partition_, installer_, cuts_),
      states_(partition_, installer_, sets_),
      imports_(partition_, installer_, sets_, tables_) {
  checkpoints_.lead({installer_, cuts_, references.holder(), std::move(config.share_tags)});
  for (const auto& [key, shard] : partition_.shards().entries()) {
    if (shard->table) tables_.plan_sweep(*shard->table);
    if (shard->has_workers()) sets_.on_recovered(*shard);
  }
  partition_.host()->loop->post([this] { take_over(); });
}

// Settles with the other owners what the last run had under way.
void Head::take_over() {
  std::vector<Future<>> checks;
  for (const auto& [key, shard] : partition_.shards().entries()) {
    if (!shard->ready()) continue;
    if (shard->follows_home() && !shard->order->staged.empty()) checks.push_back(follower_.check(shard));
    if (shard->set && shard->order && partition_.has_marked({key.name}))
      checks.push_back(call_the_roll(references_.holder(), *shard));
  }
  checkpoints_.hold_off_until(when_all(checks));
}

std::optional<Answer> Head::recall(IncomingRequest& resent) const {
  const std::optional<std::uint64_t> answer = partition_.recall(resent);
  if (!answer) return std::nullopt;
  resent.has_written = true;
  if (std::holds_alternative<op::SetRequest>(resent.operation)) return std::nullopt;
  if (std::holds_alternative<op::Publish>(resent.operation)) return Answer{*answer};
  const auto* rows = std::get_if<op::Rows>(&resent.operation);
  if (rows == nullptr) return Answer();
  result::Numbers removed(rows->batches.size());
  if (!removed.empty()) removed.front() = *answer;
  return Answer{std::move(removed)};
}

// What the last run has staged may still be decided.
Outcome Head::outcome_of(const IncomingRequest& resent) const {
  const auto* access = std::get_if<op::SetRequest>(&resent.operation);
  const auto* configure = std::get_if<op::Configure>(&resent.operation);
  const ShardPtr shard = access != nullptr      ? partition_.shards().find(access->set)
                         : configure != nullptr ? partition_.shards().find(configure->set)
                                                : nullptr;
  if (shard && shard->follows_home()) return Outcome::kUnknown;
  return resent.has_written ? Outcome::kRan : Outcome::kNotRun;
}

// The reply to the last step still waits for the other copies when its service is done.
void Head::note_step(const IncomingPtr& request) {
  std::erase_if(steps_, std::mem_fn(&std::weak_ptr<IncomingRequest>::expired));
  if (request->handling.retry == Retry::kRetryIfNotRun) steps_.push_back(request);
}

bool Head::is_busy() const {
  return !backups_.idle() || !states_.idle() || !imports_.idle() ||
         !std::ranges::all_of(steps_, &std::weak_ptr<IncomingRequest>::expired);
}

bool Head::has_bound_names() const {
  return std::ranges::any_of(partition_.directory().entries(), [](const auto& named) {
    return std::holds_alternative<RRef>(named.second.state) && !named.second.lapsed();
  });
}

void Head::on_lease_start(const std::shared_ptr<const ClientInfo>& client) {
  sessions_.on_lease_start(*client);
  sets_.on_lease_start(client);
}

void Head::on_lease_end(const ClientInfo& client, LeaseEnd reason) {
  const LeaseId lease = client.lease;
  sessions_.on_lease_end(client, reason == LeaseEnd::kClosed);
  backups_.on_lease_end(lease);
  states_.on_lease_end(lease);
  imports_.on_lease_end(lease);
  barriers_.on_lease_end(client, reason == LeaseEnd::kExpired || reason == LeaseEnd::kRevoked);
  switch (reason) {
    case LeaseEnd::kGoodbye:  // this owner is stopping, and the client stays a worker for the next
      return;
    case LeaseEnd::kExpired:
      return sets_.on_lease_end(lease, "died (its lease expired)");
    case LeaseEnd::kRevoked:
      return sets_.on_lease_end(lease, "had its lease revoked");
    case LeaseEnd::kClosed:
      return sets_.on_lease_end(lease, "closed its client");
  }
}

void Head::on_tick(Time now) {
  sets_.on_tick(now);
  tables_.on_tick(now);
  backups_.on_tick(now);
  cuts_.on_tick(now);
  sessions_.on_tick(now);
  publications_.on_tick(now);
}

Time Head::next_tick() const {
  return std::min({sets_.next_tick(), tables_.next_tick(), backups_.next_tick(), cuts_.next_tick(),
                   sessions_.next_tick(), publications_.next_tick()});
}

void Head::halt() {
  sets_.halt();
  tables_.halt();
  ballots_.halt();
  follower_.halt();
  sessions_.halt();
  publications_.halt();
  cuts_.halt();
}

bool Head::empty() const {
  return partition_.empty() && sets_.idle() && ballots_.idle() && follower_.idle() && publications_.idle() &&
         backups_.idle() && states_.idle() && imports_.idle() && barriers_.empty();
}

}  // namespace tensorhold
