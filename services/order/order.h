// Where a shard stands in the order of an object that spans partitions.
#pragma once

#include <deque>
#include <map>

#include "services/partition/entry.h"

namespace tensorhold {

// Note [One order]
// Optimizer steps do not commute, so the object's home orders them. A client sends its call to every shard at
// once, and the owners do the rest:
//
//   1. Each other shard checks its part, stages it in an entry, and votes. From then on it drops the
//      part only on the home's word.
//   2. With all the votes, the home applies its own part. That entry is the decision, and gets the
//      next number.
//   3. The home answers each vote with the decisions that the voter lacks. The voter applies those in their
//      order, and then answers the client.
//
// A pull is voted on too. The answer tells each shard to read at the position at which the home has read.
//
// If a part is refused, the client calls the others off, and their shards withdraw their votes. So do those
// of a client that has died, and a shard that has restarted. The answer says whether the call was decided
// before.
//
// A whole new state is too large to stage, so a shard stages only the fact that it has voted for one. If it
// restarts and finds the call decided, it is stuck, and serves nothing but another new state.
//
// Votes carry positions. Those drift apart only if a shard is stuck or an owner has lost something, and the
// home then decides nothing more until a new state has replaced all the shards.
//
// A table's rows need no order, so only its settings and new states are voted on. It may skip settings.
struct Order {
  // Tells a voter's later heads and runs from its earlier ones: its tenure, and when its lease began.
  using Seniority = std::pair<std::uint64_t, Time>;

  struct Voter {
    Seniority since;
    std::uint64_t position = 0;
    std::uint64_t kept = 0;
    bool is_stuck = false;
  };

  void apply(const change::Stage& stage) { staged.insert_or_assign(stage.call.id, stage.call); }
  void apply(const change::Discard& discard) { staged.erase(discard.call); }
  void apply(const change::Advance& advance) {
    if (advance.position != position + 1) decisions.clear();
    if (is_home) decisions.push_back(advance.call);
    position = advance.position;
    staged.erase(advance.call);
  }

  void apply(const change::ForgetDecisions& forget) {
    while (forget.up_to <= position && decisions.size() > position - forget.up_to) decisions.pop_front();
  }

  OrderState save() const {
    OrderState saved{position, {decisions.begin(), decisions.end()}};
    for (const auto& [id, call] : staged) saved.staged.push_back(call);
    return saved;
  }
  void resume(const OrderState& saved) {
    position = saved.position;
    decisions.assign(saved.decisions.begin(), saved.decisions.end());
    if (decisions.size() > position) decisions.clear();
    staged.clear();
    for (const StagedCall& call : saved.staged) staged.emplace(call.id, call);
  }

  // Whether the home can bring a shard from there up to date.
  bool reaches(std::uint64_t other) const {
    return other <= position && position - other <= decisions.size();
  }

  bool awaits_state(const CallId& call) const {
    const auto found = staged.find(call);
    return found != staged.end() && found->second.action == StagedCall::Action::kReplace;
  }

  bool is_home = false;
  std::size_t voters = 0;
  std::uint64_t position = 0;
  std::deque<CallId> decisions;  // at the home: up to `position`
  std::map<CallId, StagedCall> staged;

  // The rest is the head's alone, and no entry has it.
  bool is_checked = true;                   // against the other side's position, since the owner started
  bool is_stuck = false;                    // it could not follow the last news
  Time replaced = Time::min();              // at the home: when a new state last came
  std::map<PartitionId, Voter> last_heard;  // at the home; a vote that waits may be long out of date
  Future<> checking = ready_future();       // the catching up or going back that is under way
};

}  // namespace tensorhold
