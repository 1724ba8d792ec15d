// Which owner each of a requester's sessions talks to, and how it learns that this has changed.
#include "core/fail.h"
#include "transport/session/requester_step.h"

namespace tensorhold {
namespace {

// How often other owners are asked for their view: while a head is silent, and otherwise.
constexpr Duration kUrgentScouting = std::chrono::milliseconds(40);
constexpr Duration kRoutineScouting = std::chrono::seconds(1);

LeaseId lease_of(const Message& message) {
  return std::visit(
      [](const auto& kind) -> LeaseId {
        if constexpr (requires { kind.lease; }) return kind.lease;
        return 0;
      },
      message);
}

}  // namespace

// --- Following the view ---

void Requester::follow_roster() {
  Step step(*this);
  follow_roster(step);
}

// No session copies here, since one that has turned has no lease yet. So the lock is held throughout.
void Requester::follow_roster(Step& step) {
  if (locked_->view && !locked_->view->is_replicated()) return;
  const std::shared_ptr<const View> view = config_.roster->view();
  const std::shared_ptr<const View> old = std::exchange(locked_->view, view);
  if (view == old) return;

  const auto as_dialled = [&](MemberIndex owner) {
    Member member = view->members[owner];
    if (const auto detour = config_.detours.find(member.address); detour != config_.detours.end())
      member.address = detour->second;
    return member;
  };
  const auto add_lane = [&](MemberIndex owner, std::optional<PartitionId> partition) {
    Hello hello = config_.hello;
    hello.member = view->members[owner].name;
    hello.partition = partition;
    locked_->lanes.emplace_back(new Lane{locked_->lanes.size(),
                                         owner,
                                         {std::move(hello), as_dialled(owner).address, config_.limits, pool_,
                                          !config_.warn_of_rollback, config_.reach}});
    locked_->lanes.back()->session.give_up_after(config_.give_up_after);
  };
  for (PartitionId partition = 0; !old && partition < view->heads.size(); ++partition)
    add_lane(view->heads[partition], partition);

  for (MemberIndex owner = 0; owner < view->members.size(); ++owner) {
    const bool is_new = !old || owner >= old->members.size();
    if (is_new) add_lane(owner, std::nullopt);
    Lane& lane = locked_->lane_to(owner);
    lane.session.set_down(!view->is_up(owner));
    if (!is_new && old->members[owner] == view->members[owner]) continue;
    const Member member = as_dialled(owner);
    dialer_->locate(owner, member.address);
    if (is_new) continue;
    step.with(lane, [&](Session& session, Time now, auto& out) {
      member.address.empty() ? session.on_denied(owner_lost("the owner has left the cluster"), out)
                             : session.turn_to(member, now, out);
    });
  }
  for (PartitionId partition = 0; partition < view->heads.size(); ++partition) {
    Lane& lane = *locked_->lanes[partition];
    if (std::exchange(lane.owner, view->heads[partition]) == view->heads[partition]) continue;
    step.with(lane, [&](Session& session, Time now, auto& out) {
      session.turn_to(as_dialled(lane.owner), now, out);
    });
  }
}

// A hello that wants no lease is answered with the view.
void Requester::scout(Step& step) {
  Locked& state = *locked_;
  const View& view = *state.view;
  state.next_scouting = kNever;
  if (!view.is_replicated() || closed_) return;
  std::vector<bool> is_silent(view.members.size());
  bool is_urgent = false;
  for (const auto& lane : state.lanes) {
    if (lane->session.silence(step.now()) == Duration::zero()) continue;
    is_silent[lane->owner] = step.now() >= state.lane_to(lane->owner).heard + kUrgentScouting;
    is_urgent |= lane->index < view.heads.size() || lane->session.pending_count() > 0;
  }
  const Duration period = is_urgent ? kUrgentScouting : kRoutineScouting;
  if (step.now() >= state.last_scouted + period) {
    state.last_scouted = step.now();
    Hello hello = config_.hello;
    hello.ttl = Duration::zero();
    // Up to the next that is likely to answer. Those before it may be back.
    for (std::size_t tried = 0; tried < view.members.size(); ++tried) {
      const MemberIndex owner = state.last_asked = (state.last_asked + 1) % view.members.size();
      std::vector<Message> question = {hello};
      state.outbox.add(owner, question, step.now(), {});
      if (view.is_up(owner) && !is_silent[owner]) break;
    }
  }
  state.next_scouting = state.last_scouted + period;
}

// --- What owners say ---

// Null if the message is for none.
Requester::Lane* Requester::lane_for(MemberIndex owner, const Message& message, Step& step) {
  const std::size_t partitions = locked_->view->heads.size();
  const auto* welcome = partitions > 0 ? std::get_if<Welcome>(&message) : nullptr;
  if (welcome != nullptr && welcome->cluster == config_.hello.cluster) {
    config_.roster->update(welcome->view);
    follow_roster(step);
  }
  if (welcome != nullptr && welcome->partition) {
    Lane* const lane = *welcome->partition < partitions ? locked_->lanes[*welcome->partition].get() : nullptr;
    return lane != nullptr && lane->owner == owner && (welcome->lease != 0 || welcome->refusal) ? lane
                                                                                                : nullptr;
  }
  const LeaseId lease = partitions > 0 ? lease_of(message) : 0;
  for (std::size_t partition = 0; lease != 0 && partition < partitions; ++partition) {
    if (locked_->lanes[partition]->session.lease() == lease) return locked_->lanes[partition].get();
  }
  return &locked_->lane_to(owner);
}

void Requester::on_messages(MemberIndex owner, std::span<const Message> messages) {
  Step step(*this);
  locked_->lane_to(owner).heard = step.now();
  for (const Message& message : messages) {
    if (Lane* const lane = lane_for(owner, message, step))
      step.with(*lane, [&](Session& session, Time now, auto& out) { session.on_message(message, now, out); });
  }
}

void Requester::on_denied(MemberIndex owner, const Error& denial) {
  Step step(*this);
  for (const auto& lane : locked_->lanes) {
    if (lane->owner == owner)
      step.with(*lane, [&](Session& session, Time, auto& out) { session.on_denied(denial, out); });
  }
}

}  // namespace tensorhold
