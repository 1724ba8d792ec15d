#include "services/checkpoint/cuts.h"

#include <algorithm>

#include "core/fail.h"
#include "services/partition/waiters.h"

namespace tensorhold {
namespace {

constexpr Duration kLongestLevelling = std::chrono::seconds(1);

}  // namespace

Future<Answer> Cuts::hold(IncomingPtr incoming, std::uint64_t id) {
  while (held_ && held_->id != id) {
    const Future<> news =
        park(host_->loop, incoming, first_of(partition_.gate().unbarred(), incoming->when_abandoned()));
    co_await on(host_->loop, news);
    incoming->require_wanted(host_->now());
  }
  held_ = Held{id, host_->now() + kLongestHold};
  partition_.gate().set_bar(std::bind_front(&Cuts::bars, this));
  const Future<Answer> reported = report(id);
  co_return co_await on(host_->loop, reported);
}

// What spans partitions is held at its home, which decides nothing meanwhile.
bool Cuts::bars(const IncomingRequest& request) const {
  const auto* rows = std::get_if<op::Rows>(&request.operation);
  const auto* access = std::get_if<op::SetRequest>(&request.operation);
  const ShardPtr set = access != nullptr ? partition_.shards().find(access->set) : nullptr;
  if (!request.handling.is_write() || (rows == nullptr && (!set || set->order))) return false;
  const auto allowed = held_->let_through.find(request.client->origin);
  return allowed == held_->let_through.end() || request.request().call > allowed->second;
}

Future<Answer> Cuts::level(const op::Hold& request) {
  Held& held = standing(request.id);
  for (std::size_t i = 0; i + 2 < request.pushes.size(); i += 3) {
    const auto [origin, table, call] =
        std::tie(request.pushes[i], request.pushes[i + 1], request.pushes[i + 2]);
    held.wanted[{origin, table}] = call;
    held.let_through[origin] = std::max(held.let_through[origin], call);
  }
  held.given_up_at = std::min(held.given_up_at, host_->now() + kLongestLevelling);
  std::vector<Future<>> steps = {held.level.emplace().future()};
  partition_.gate().review();
  for (const auto& [key, shard] : partition_.shards().entries()) {
    const bool may_lag =
        shard->ready() && shard->follows_home() && (shard->rounds || follower_.has_calls_on(*shard));
    if (may_lag) steps.push_back(follower_.catch_up(shard, true));
  }
  const Future<> all = when_all(steps);
  const Future<> over = first_of(completion_of(all), partition_.gate().unbarred());
  co_await on(host_->loop, over);
  if (std::ranges::any_of(steps, [](const Future<>& step) { return step.error() != nullptr; }))
    release(request.id);
  const Future<Answer> reported = report(request.id);
  co_return co_await on(host_->loop, reported);
}

Future<Answer> Cuts::report(std::uint64_t id) {
  const Future<> settled = partition_.scheduler().settled(partition_.shards());
  co_await on(host_->loop, settled);
  standing(id);
  result::Numbers triples;
  for (const auto& [of, call] : last_pushes()) triples.insert(triples.end(), {of.first, of.second, call});
  co_return Answer{std::move(triples)};
}

Cuts::Pushes Cuts::last_pushes() const {
  Pushes pushes;
  for (const auto& [origin, session] : partition_.sessions().by_origin) {
    for (const auto& [table, last] : session.last_calls) {
      if (last.push != 0) pushes[{origin, table}] = last.push;
    }
  }
  return pushes;
}

// A push that has failed here is not waited for.
std::vector<Incarnation> Cuts::lagging() const {
  std::vector<Incarnation> origins;
  const Pushes own = last_pushes();
  for (const auto& [of, call] : held_->wanted) {
    const auto last = own.find(of);
    if ((last == own.end() || last->second < call) && sessions_.may_send(of.first, call))
      origins.push_back(of.first);
  }
  return origins;
}

std::vector<std::string> Cuts::uneven() const {
  std::vector<std::string> names;
  for (const Incarnation origin : lagging()) names.push_back(sessions_.name_of(origin));
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Future<> Cuts::make(std::uint64_t hold, std::function<void(const Scheduler::Turns&)> cut) {
  const Future<> made =
      partition_.scheduler().at_rest(partition_.shards(), [&](const Scheduler::Turns& turns) {
        if (hold != 0) standing(hold);
        cut(turns);
      });
  const Future<> over = completion_of(made);
  co_await on(host_->loop, over);
  release(hold);
  made.get();
}

Cuts::Held& Cuts::standing(std::uint64_t id) {
  if (!held_ || held_->id != id) throw stale("the hold on this owner has lapsed");
  return *held_;
}

void Cuts::release(std::uint64_t id) {
  if (!held_ || held_->id != id) return;
  held_.reset();
  partition_.gate().set_bar(nullptr);
}

void Cuts::halt() {
  if (held_) release(held_->id);
}

// Every round of the loop ends with this, so it sees each push that ends.
void Cuts::on_tick(Time now) {
  if (held_ && now >= held_->lapse) release(held_->id);
  if (held_ && held_->level && (now >= held_->given_up_at || lagging().empty()))
    std::exchange(held_->level, std::nullopt)->set_value();
}

Time Cuts::next_tick() const {
  return held_ ? std::min(held_->lapse, held_->level ? held_->given_up_at : kNever) : kNever;
}

}  // namespace tensorhold
