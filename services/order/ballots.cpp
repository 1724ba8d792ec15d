#include "services/order/ballots.h"

#include <algorithm>
#include <ranges>

#include "core/fail.h"
#include "core/text.h"
#include "services/partition/waiters.h"

namespace tensorhold {
namespace {

Answer news_for(const op::Vote& vote, const HostedShard* shard, op::Vote::Verdict verdict) {
  if (shard == nullptr || !shard->order || shard->removed)
    return {result::Numbers{op::Vote::kUnknownObject, 0}};
  const Order& order = *shard->order;
  result::Numbers news = {verdict, order.position};
  const std::size_t lacking = order.position - std::min(order.position, vote.position);
  const auto first =
      order.decisions.end() - static_cast<std::ptrdiff_t>(std::min(lacking, order.decisions.size()));
  for (const CallId& call : std::ranges::subrange(first, order.decisions.end()))
    news.insert(news.end(), {call.origin, call.number});
  return {std::move(news)};
}

}  // namespace

struct Ballots::State {
  struct Cast {
    const op::Vote& vote() const { return std::get<op::Vote>(incoming->operation); }

    IncomingPtr incoming;
    Promise<Answer> answer;
  };
  using Key = std::pair<std::uint64_t, CallId>;  // with the object's generation
  using Votes = std::map<PartitionId, Cast>;

  const Votes& votes_on(const Key& key) const {
    static const Votes kNone;
    const auto found = votes.find(key);
    return found != votes.end() ? found->second : kNone;
  }

  // Answers a vote, which then no longer counts.
  void dismiss(const Key& key, PartitionId voter) {
    const auto ballot = votes.find(key);
    if (ballot == votes.end()) return;
    const auto cast = ballot->second.extract(voter);
    if (ballot->second.empty()) votes.erase(ballot);
    if (cast) cast.mapped().answer.set_value({result::Numbers{op::Vote::kVoteAgain, 0}});
  }

  void wake(const Key& key) {
    if (auto waiting = sittings.extract(key)) waiting.mapped().set_value();
  }

  std::map<Key, Votes> votes;
  std::map<Key, Promise<>> sittings;  // those that wait for another vote
  std::map<PartitionId, Order::Seniority> newest;
};

Ballots::Ballots(Partition& partition, GoBack go_back, const std::vector<std::uint64_t>& tenures)
    : host_(partition.host()),
      partition_(partition),
      go_back_(std::move(go_back)),
      state_(std::make_shared<State>()) {
  for (PartitionId voter = 0; voter < tenures.size(); ++voter) state_->newest[voter].first = tenures[voter];
}

bool Ballots::idle() const { return state_->votes.empty() && state_->sittings.empty(); }

// --- Votes ---

Future<Answer> Ballots::serve(const IncomingPtr& incoming, const op::Vote& vote) {
  const PartitionMap& partitions = host_->map.partitions();
  if (partitions.home_of(vote.set.name) != partition_.id() || vote.voter >= partitions.size() ||
      vote.voter == partition_.id())
    throw invalid_argument("a vote goes from another partition to the object's home");
  // A vote of an owner's earlier run may come late, after this run has withdrawn it.
  const Order::Seniority since(vote.tenure, incoming->client->since);
  Order::Seniority& newest = state_->newest[vote.voter];
  if (since < newest) throw expired("the voter has a newer lease");
  if (std::exchange(newest, since) < since) {
    for (auto next = state_->votes.begin(); next != state_->votes.end();)
      state_->dismiss(State::Key((next++)->first), vote.voter);
  }
  return vote.action == op::Vote::Action::kWithdraw ? withdraw(incoming, vote) : cast(incoming, vote);
}

Future<Answer> Ballots::cast(const IncomingPtr& incoming, const op::Vote& vote) {
  const State::Key key(vote.set.generation, vote.call);
  const ShardPtr shard = partition_.shards().find(vote.set);
  if (shard && shard->order) {
    Order& order = *shard->order;
    note(vote, {vote.tenure, incoming->client->since}, *shard);
    if (std::ranges::count(order.decisions, vote.call) > 0)
      return ready_future(news_for(vote, shard.get(), op::Vote::kOver));
  } else if (vote.action != op::Vote::Action::kReadyToReplace) {
    state_->wake(key);  // a sitting that began before the object was dropped
    return ready_future(news_for(vote, nullptr, op::Vote::kOver));
  }

  state_->dismiss(key, vote.voter);
  incoming->parked = true;
  Future<Answer> answer =
      state_->votes[key].emplace(vote.voter, State::Cast{incoming}).first->second.answer.future();
  when_done_on(host_->loop, incoming->when_abandoned(),
               [this, key, voter = vote.voter, weak = std::weak_ptr(incoming)](const Future<>&) {
                 const State::Votes& votes = state_->votes_on(key);
                 if (votes.contains(voter) && votes.at(voter).incoming == weak.lock())
                   state_->dismiss(key, voter);
               });
  state_->wake(key);
  return answer;
}

// In the shard's turn, since a call whose votes have been counted may be on its way into the journal.
// `incoming` keeps the vote alive.
Future<Answer> Ballots::withdraw([[maybe_unused]] IncomingPtr incoming, const op::Vote& vote) {
  const auto found = partition_.shards().entries().find(vote.set);
  const ShardPtr shard = found != partition_.shards().entries().end() ? found->second : nullptr;
  state_->dismiss({vote.set.generation, vote.call}, vote.voter);
  if (!shard) co_return news_for(vote, nullptr, op::Vote::kOver);
  const Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  co_return news_for(vote, shard.get(), op::Vote::kOver);
}

void Ballots::note(const op::Vote& vote, Order::Seniority since, HostedShard& shard) {
  Order& order = *shard.order;
  Order::Voter& last = order.last_heard[vote.voter];
  if (std::pair(since, vote.position) >= std::pair(last.since, last.position))
    last = {since, vote.position, vote.kept, vote.is_stuck};
  if (order.last_heard.size() < order.voters) return;
  const std::uint64_t least =
      std::ranges::min(order.last_heard | std::views::values | std::views::transform(&Order::Voter::kept));
  // An entry for each would double the journal's, so followers forget in batches.
  constexpr std::uint64_t kBatch = 256;
  const std::uint64_t forgotten = order.position - order.decisions.size();
  const change::ForgetDecisions forget{least};
  const bool ends_batch = least <= order.position && least / kBatch > forgotten / kBatch;
  ends_batch && !halted_ ? partition_.commit(shard, forget) : order.apply(forget);
}

// --- Sittings ---

Ballots::Sitting::Sitting(Ballots& ballots, IncomingPtr incoming, ShardPtr shard, bool replaces)
    : state_(ballots.state_),
      ballots_(ballots),
      incoming_(std::move(incoming)),
      shard_(std::move(shard)),
      replaces_(replaces) {}

bool Ballots::Sitting::has_all_votes() const {
  return ballots_.state_->votes_on({shard_->key.generation, incoming_->call()}).size() >=
         shard_->order->voters;
}

bool Ballots::Sitting::is_in_step() const {
  const auto fits = [this](const auto& voter) {
    const auto last = shard_->order->last_heard.find(voter.first);
    return last != shard_->order->last_heard.end() && !last->second.is_stuck &&
           shard_->order->reaches(last->second.position);
  };
  return std::ranges::all_of(ballots_.state_->votes_on({shard_->key.generation, incoming_->call()}), fits);
}

Future<> Ballots::Sitting::gather() {
  if (!shard_->order) co_return;
  const Host& host = *ballots_.host_;
  const State::Key key(shard_->key.generation, incoming_->call());
  for (bool are_fresh = false;;) {
    incoming_->require_wanted(host.now());
    if (shard_->removed) throw was_dropped(shard_->key.name, "object");
    if (!has_all_votes()) {
      const Future<> news =
          park(host.loop, incoming_,
               first_of(ballots_.state_->sittings[key].future(), incoming_->when_abandoned()));
      co_await on(host.loop, news);
      ballots_.state_->sittings.erase(key);
    } else if (is_in_step() || !shard_->ready() || (are_fresh && (replaces_ || shard_->table))) {
      shard_->order->is_checked = true;
      co_return;
    } else if (!std::exchange(are_fresh, !are_fresh)) {
      end(op::Vote::kVoteAgain);  // a vote that was sent again after a restart may be long out of date
    } else {
      const Future<> mended = park(host.loop, incoming_, mend());
      co_await on(host.loop, mended);
      end(op::Vote::kVoteAgain);
    }
  }
}

// The votes may be older than a new state that has mended the set already.
Future<> Ballots::Sitting::mend() {
  Order& order = *shard_->order;
  const State::Votes& votes = ballots_.state_->votes_on({shard_->key.generation, incoming_->call()});
  const auto is_outdated = [&order](const auto& voter) {
    return voter.second.incoming->admitted <= order.replaced;
  };
  if (std::ranges::any_of(votes, is_outdated)) return ready_future();
  if (!order.checking.done()) return order.checking;
  const bool has_lost =
      ballots_.partition_.has_marked({shard_->key.name}) ||
      std::ranges::any_of(votes, [](const auto& voter) { return voter.second.vote().has_lost; });
  if (has_lost) return order.checking = ballots_.go_back_(shard_);
  throw owner_lost(
      "the parts of '{}' are of different steps, since a load or a restore was broken off, or an owner has "
      "old files; load or restore it",
      printable(shard_->key.name));
}

Future<> Ballots::Sitting::take_turn() {
  const Host& host = *ballots_.host_;
  Gate& gate = ballots_.partition_.gate();
  Scheduler& scheduler = ballots_.partition_.scheduler();
  const auto may_decide = [&] { return !gate.is_barred() && !ballots_.halted_; };
  for (;; turn_.reset()) {
    if (shard_->order && !may_decide()) {
      const Future<> free = ballots_.halted_ ? ballots_.never_.future() : gate.unbarred();
      const Future<> news = park(host.loop, incoming_, first_of(free, incoming_->when_abandoned()));
      co_await on(host.loop, news);
    }
    const Future<> gathered = gather();
    co_await on(host.loop, gathered);
    const Turn& turn =
        turn_.emplace(replaces_ ? scheduler.take(*shard_) : scheduler.take(*incoming_, shard_));
    co_await turn;
    if (!shard_->order || (may_decide() && has_all_votes())) co_return;
  }
}

Sequel Ballots::Sitting::decision() const {
  if (!shard_->order) return {};
  std::uint64_t position = shard_->order->position + 1;
  if (!is_in_step()) {
    // Beyond every position and the one after it, so that all shards see that they skip something.
    ++position;
    for (const auto& [voter, cast] : ballots_.state_->votes_on({shard_->key.generation, incoming_->call()}))
      position = std::max(position, cast.vote().position + 2);
  }
  return {change::Advance{position, incoming_->call()}};
}

Result Ballots::Sitting::read_now() {
  end(op::Vote::kReadNow);
  return done();
}

Result Ballots::Sitting::done() const {
  const std::uint64_t version = shard_->usage().version;
  return shard_->order ? Result(result::Numbers{version, shard_->order->position}) : Result(version);
}

void Ballots::Sitting::end(op::Vote::Verdict verdict) {
  const std::shared_ptr<State> state = shard_->order ? state_.lock() : nullptr;
  const auto ballot = state ? state->votes.extract({shard_->key.generation, incoming_->call()})
                            : decltype(state->votes)::node_type();
  if (!ballot) return;
  for (const auto& [voter, cast] : ballot.mapped())
    cast.answer.set_value(news_for(cast.vote(), shard_.get(), verdict));
}

}  // namespace tensorhold
