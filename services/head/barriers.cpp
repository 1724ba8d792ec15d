#include "services/head/barriers.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr std::size_t kRememberedBarriers = 16;  // for each lease, since a program may name one for each step

}  // namespace

Future<Answer> Barriers::serve(IncomingPtr incoming, const op::Barrier& barrier) {
  const std::string name = barrier.name;
  check_name("a barrier's name", name);
  if (barrier.parties == 0) throw invalid_argument("it needs at least 1 party");
  const LeaseId lease = incoming->client->lease;
  if (const auto last = last_round(lease, name); last && last->loss) {
    forget(lease, name);
    throw *last->loss;
  }
  withdraw_abandoned(name);
  OpenRound& round = open_.try_emplace(name, OpenRound{barrier.parties}).first->second;
  if (round.parties != barrier.parties) {
    throw conflict("'{}' is waiting there for {} parties, not {}",
                   printable(round.waiting.front().incoming->client->holder), round.parties, barrier.parties);
  }
  Future<Answer> released = round.waiting.emplace_back(Party{incoming}).released.future();
  if (round.waiting.size() == round.parties) {
    release(name);
  } else {
    incoming->parked = true;
    // This runs after on_lease_end(), if that is why the request was abandoned.
    when_done_on(partition_.host()->loop, incoming->when_abandoned(),
                 [this, name, request = std::weak_ptr(incoming)](const Future<>&) {
                   if (const IncomingPtr abandoned = request.lock()) withdraw(name, abandoned.get());
                 });
  }
  return released;
}

void Barriers::release(const std::string& name) {
  const OpenRound round = std::move(open_.extract(name).mapped());
  const auto passed = std::make_shared<PassedRound>(PassedRound{name});
  change::PassBarrier pass;
  for (const Party& party : round.waiting) pass.calls.push_back(write_of(*party.incoming));
  partition_.commit(pass);
  for (const Party& party : round.waiting) {
    party.incoming->parked = false;
    party.released.set_value(Answer());
    if (party.incoming->abandoned()) continue;  // its lease may have ended
    const LeaseId lease = party.incoming->client->lease;
    forget(lease, name);
    auto& rounds = passed_[lease];
    rounds.push_back(passed);
    if (rounds.size() > kRememberedBarriers) rounds.pop_front();
  }
}

void Barriers::fail(const std::string& name, const Error& loss) {
  const OpenRound round = std::move(open_.extract(name).mapped());
  for (const Party& party : round.waiting) {
    forget(party.incoming->client->lease, name);
    party.released.set_error(loss);
  }
}

void Barriers::withdraw(const std::string& name, const IncomingRequest* incoming) {
  const auto round = open_.find(name);
  if (round == open_.end()) return;
  std::vector<Party>& waiting = round->second.waiting;
  const auto party =
      std::ranges::find(waiting, incoming, [](const Party& each) { return each.incoming.get(); });
  if (party == waiting.end()) return;
  party->released.set_error(timed_out("not all of its parties have come"));
  waiting.erase(party);
  if (waiting.empty()) open_.erase(round);
}

// A party that has given up may come again before the task that withdraws it has run.
void Barriers::withdraw_abandoned(const std::string& name) {
  const auto round = open_.find(name);
  if (round == open_.end()) return;
  std::vector<IncomingPtr> abandoned;
  for (const Party& party : round->second.waiting) {
    if (party.incoming->abandoned()) abandoned.push_back(party.incoming);
  }
  for (const IncomingPtr& incoming : abandoned) withdraw(name, incoming.get());
}

void Barriers::on_lease_end(const ClientInfo& client, bool has_died) {
  auto passed = passed_.extract(client.lease);
  if (!has_died) return;
  const Error loss = unavailable("the party '{}' (pid {} on {}) has died or lost its lease",
                                 printable(client.holder), client.pid, printable(client.host));
  if (passed) {
    for (const auto& round : passed.mapped()) round->loss = loss;
  }
  std::vector<std::string> broken;
  for (const auto& [name, round] : open_) {
    for (const Party& party : round.waiting) {
      const LeaseId lease = party.incoming->client->lease;
      if (const auto last = last_round(lease, name); lease == client.lease || (last && last->loss)) {
        broken.push_back(name);
        break;
      }
    }
  }
  for (const std::string& name : broken) fail(name, loss);
}

std::shared_ptr<Barriers::PassedRound> Barriers::last_round(LeaseId lease, const std::string& name) const {
  const auto rounds = passed_.find(lease);
  if (rounds == passed_.end()) return nullptr;
  const auto round = std::ranges::find(rounds->second, name, &PassedRound::name);
  return round != rounds->second.end() ? *round : nullptr;
}

void Barriers::forget(LeaseId lease, const std::string& name) {
  const auto rounds = passed_.find(lease);
  if (rounds != passed_.end())
    std::erase_if(rounds->second, [&](const auto& round) { return round->name == name; });
}

}  // namespace tensorhold
