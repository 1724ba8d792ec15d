#include "services/sets/rounds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMostNamed = 8;

}  // namespace

void Rounds::configure(const Consistency& consistency, Time now) {
  consistency_ = consistency;
  if (synchronous()) note_quorum(now);
}

void Rounds::require_current(const ClientInfo& pusher, std::optional<std::uint64_t> basis) const {
  if (!synchronous()) return;
  if (basis && *basis != closed_) {
    throw stale("the push was computed from version {}, whose round has closed; pull version {} and go on",
                *basis, closed_);
  }
  if (counted_.contains(pusher.origin)) {
    throw stale("this worker's gradient for version {} is counted already; pull the next version and go on",
                closed_);
  }
}

void Rounds::apply(const change::JoinRounds& join) {
  const ClientInfo& pusher = *join.worker;
  // Its first push leaves it level, or workers that start together would be one apart for good.
  const bool levelled = !synchronous() && !workers_.empty();
  const std::int64_t level = levelled ? slowest() : 0;
  add({pusher.lease, pusher.origin, pusher.holder, pusher.ttl, level, levelled});
  if (departed_.empty()) return;
  const auto itself = std::ranges::find_if(departed_, [&pusher](const Departure& gone) {
    return gone.worker.origin == pusher.origin || gone.worker.holder == pusher.holder;
  });
  departed_.erase(itself != departed_.end() ? itself : departed_.begin());
}

void Rounds::add(const Worker& worker) {
  if (!workers_.emplace(worker.lease, worker).second) return;
  levels_.insert(worker.pushes);
  if (!counted_.contains(worker.origin)) awaited_.insert(worker.lease);
}

void Rounds::apply(const change::CountPush& push) {
  const ClientInfo& pusher = *push.worker;
  if (const auto found = workers_.find(pusher.lease); found != workers_.end()) {
    levels_.erase(levels_.find(found->second.pushes));
    if (!std::exchange(found->second.next_is_counted, false)) ++found->second.pushes;
    levels_.insert(found->second.pushes);
  }
  if (!synchronous()) return;
  if (counted_.empty()) groups_ = push.groups;
  counted_.insert(pusher.origin);
  awaited_.erase(pusher.lease);
  note_quorum(push.time);
}

void Rounds::apply(const change::LeaveRounds& leave) {
  const auto gone = workers_.extract(leave.worker);
  if (!gone) return;
  resumed_.erase(gone.mapped().origin);
  levels_.erase(levels_.find(gone.mapped().pushes));
  awaited_.erase(leave.worker);
  const auto* sync = std::get_if<Sync>(&consistency_);
  if (sync != nullptr && std::ssize(workers_) < sync->workers)
    departed_.push_back({gone.mapped(), leave.how});
  // The workers of a later job wait for each other, and have no use for news of this one.
  if (workers_.empty()) departed_.clear();
}

bool Rounds::must_wait(const ClientInfo& puller) const {
  const auto worker = workers_.find(puller.lease);
  if (worker == workers_.end()) return false;
  if (const auto* bounded = std::get_if<Bounded>(&consistency_))
    return worker->second.pushes - slowest() > bounded->staleness;
  if (!counted_.contains(puller.origin)) return false;

  const std::int64_t possible = gradients() + std::ssize(awaited_);
  if (possible >= quorum() || departed_.empty()) return true;
  const std::vector<std::string> gone = departed();
  const std::span who = std::span(gone).last(std::min(gone.size(), kMostNamed));
  throw unavailable(
      "the round needs {} workers and has {}, since {}; it stays open, so start a replacement and pull again",
      quorum(), possible, fmt::join(who, ", "));
}

std::int64_t Rounds::quorum() const {
  const auto& sync = std::get<Sync>(consistency_);
  // Until a first round has closed, nobody knows who is still to come.
  return closed_ == 0 ? sync.workers : std::min(sync.workers, sync.min_workers.value_or(sync.workers));
}

void Rounds::note_quorum(Time now) {
  quorum_since_ = gradients() >= quorum() ? std::optional(quorum_since_.value_or(now)) : std::nullopt;
}

Time Rounds::closes_at() const {
  if (!quorum_since_) return kNever;
  const auto& sync = std::get<Sync>(consistency_);
  if (gradients() >= sync.workers || awaited_.empty()) return *quorum_since_;
  return after(*quorum_since_, sync.grace.value_or(kForever));
}

void Rounds::apply(change::CloseRound /*close*/) {
  ++closed_;
  counted_.clear();
  groups_.clear();
  quorum_since_.reset();
  for (const auto& [lease, worker] : workers_) awaited_.insert(awaited_.end(), lease);
}

void Rounds::rewind(const Consistency& consistency, std::uint64_t version) {
  consistency_ = consistency;
  apply(change::CloseRound());
  closed_ = version;
}

OpenRound Rounds::save() const {
  OpenRound round{.counted = {counted_.begin(), counted_.end()}, .groups = groups_};
  for (const auto& [lease, worker] : workers_) round.workers.push_back(worker);
  return round;
}

void Rounds::resume(const OpenRound& round, Time now) {
  if (synchronous()) counted_.insert(round.counted.begin(), round.counted.end());
  groups_ = round.groups;
  for (const Worker& worker : round.workers) add(worker);
  restart(now);
}

void Rounds::restart(Time now) {
  for (const auto& [lease, worker] : workers_) resumed_[worker.origin] = {lease, 0};
  quorum_since_.reset();
  configure(consistency_, now);
}

// A hello that was meant for the last incarnation may still get a lease from this one, which its client never
// uses. So a worker goes with the lease of the highest term.
bool Rounds::expects_back(const ClientInfo& client) const {
  const auto known = resumed_.find(client.origin);
  return known != resumed_.end() && known->second.term <= client.term;
}

void Rounds::apply(const change::ReturnToRounds& comeback) {
  const ClientInfo& client = *comeback.worker;
  auto worker = workers_.extract(std::exchange(resumed_[client.origin], {client.lease, client.term}).lease);
  if (!worker) return;
  if (awaited_.erase(worker.key()) > 0) awaited_.insert(client.lease);
  worker.key() = worker.mapped().lease = client.lease;
  workers_.insert(std::move(worker));
}

std::vector<Rounds::WorkerInfo> Rounds::workers() const {
  std::vector<WorkerInfo> all;
  all.reserve(workers_.size());
  for (const auto& [lease, worker] : workers_) {
    all.push_back({worker.holder, worker.pushes,
                   synchronous() ? awaited_.contains(lease) : worker.pushes == slowest()});
  }
  return all;
}

std::vector<std::string> Rounds::departed() const {
  std::vector<std::string> all;
  all.reserve(departed_.size());
  for (const auto& [worker, how] : departed_)
    all.push_back(fmt::format("'{}' {}", printable(worker.holder), how));
  return all;
}

}  // namespace tensorhold
