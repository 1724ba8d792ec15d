// What is behind a requester's lock, and one turn under it. Only the requester includes this.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "core/recycling.h"
#include "tensor/streams/ordering.h"
#include "transport/session/completion.h"
#include "transport/session/outbox.h"
#include "transport/session/requester.h"
#include "transport/session/session.h"

namespace tensorhold {

// A session, and the owner whose link it uses now.
struct Requester::Lane {
  const std::size_t index;
  MemberIndex owner;
  Session session;
  bool is_full = false;
  std::optional<Promise<>> room;  // that callers are waiting for
  Time heard;                     // in a process's lane: when its owner last sent anything, on any lane
};

struct Requester::Locked {
  Lane& lane_to(Destination to) { return *lanes.at(to.index + (to.is_partition ? 0 : view->heads.size())); }

  std::atomic<std::size_t> full_lanes = 0;

  std::mutex mutex;                          // guards the rest; the dialer's lock is taken inside it
  std::shared_ptr<const View> view;          // that the lanes follow
  std::vector<std::unique_ptr<Lane>> lanes;  // one for each replicated partition, and then for each member
  Time last_scouted;
  Time next_scouting = kNever;
  MemberIndex last_asked = 0;
  Session::Effects effects;
  Outbox outbox;
  RequestId last_id = 0;
  std::shared_ptr<Epoch> epoch = std::make_shared<Epoch>();
  std::shared_ptr<Epoch> write_epoch = std::make_shared<Epoch>();
  std::optional<Promise<>> awaiting_goodbyes;
  std::multimap<Time, Task> timers;
  Time next_tick = Time::min();

  // A warning is given outside the lock, and no thread's result may overtake it. So requests that finish
  // meanwhile are completed by the thread that gives the last one.
  std::size_t warnings_due = 0;
  std::vector<std::unique_ptr<Pending>> behind_warnings;

  std::mutex shutdown_mutex;  // held for all of shut_down()
  bool shut_down = false;
};

// One turn under the lock. Messages go out inside it; futures complete when it has been released.
class Requester::Step {
 public:
  explicit Step(Requester& requester) : self_(requester), state_(*requester.locked_), lock_(state_.mutex) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  ~Step() {
    if (now_ >= state_.outbox.due()) send();
    tick_by(state_.outbox.due());
    const auto has_lease = [](const auto& lane) { return lane->session.has_lease(); };
    if (state_.awaiting_goodbyes && std::ranges::none_of(state_.lanes, has_lease)) {
      ready_.push_back(*std::exchange(state_.awaiting_goodbyes, std::nullopt));
    }
    if (state_.warnings_due > 0) move_all(finished_, state_.behind_warnings);
    lock_.unlock();
    for (const auto& [lane, awaited] : awaited_) self_.resume_after(awaited, lane);
    if (finished_.empty() && ready_.empty() && rollbacks_.empty()) return;
    const NoWaitScope no_wait;
    if (!rollbacks_.empty()) warn();
    for (std::unique_ptr<Pending>& pending : finished_) {
      complete(std::unique_ptr<OutgoingRequest>(static_cast<OutgoingRequest*>(pending.release())));
    }
    for (const Promise<>& promise : ready_) promise.set_value();
  }

  // Calls event(session, now, effects), and applies the effects. Messages go within `hold`. The lock is
  // released meanwhile for large copies; see Note [Copies].
  template <class F>
  void with(Lane& lane, F event, Duration hold = {}) {
    const NoDriverScope no_driver;
    Session& session = lane.session;
    Session::Effects& effects = state_.effects;
    event(session, now_, effects);
    take_effects(lane, hold);
    for (int copies = 1; effects.copy; ++copies) {
      ChunkCopy copy = *std::exchange(effects.copy, std::nullopt);
      send();  // so that the owner works on one chunk while this thread copies the next
      lock_.unlock();
      copy.run();
      lock_.lock();
      now_ = self_.now();
      effects.may_upload = copies < kMostCopiesInARow;
      session.on_copied(copy, now_, effects);
      effects.may_upload = true;
      take_effects(lane, hold);
    }
  }

  template <class F>
  void with_each(F event) {
    // NOLINTNEXTLINE(modernize-loop-convert): an event may add lanes
    for (std::size_t i = 0; i < state_.lanes.size(); ++i) with(*state_.lanes[i], event);
  }

  void tick_by(Time time) {
    if (time >= state_.next_tick) return;
    state_.next_tick = time;
    self_.dialer_->wake();
  }

  Time now() const { return now_; }

 private:
  // While another thread takes the acknowledgements, an upload's window may never fill. A caller must still
  // get on to its next owner, and look out for interrupts.
  static constexpr int kMostCopiesInARow = 16;

  // Lanes share a link, which is sound as long as any of them hears from the owner.
  static constexpr Duration kLeastSilenceToRedial = std::chrono::seconds(1);

  static void move_all(auto& from, auto& to) {
    std::ranges::move(from, std::back_inserter(to));
    from.clear();
  }

  void take_effects(Lane& lane, Duration hold) {
    const Session& session = lane.session;
    Session::Effects& effects = state_.effects;
    if (std::exchange(effects.redial, false) &&
        now_ >= state_.lane_to(lane.owner).heard + kLeastSilenceToRedial)
      self_.dialer_->redial(lane.owner);
    if (effects.awaited) awaited_.emplace_back(lane.index, *std::exchange(effects.awaited, std::nullopt));
    if (effects.rollback) {
      rollbacks_.push_back(*std::exchange(effects.rollback, std::nullopt));
      ++state_.warnings_due;
    }
    state_.outbox.add(lane.owner, effects.sends, now_, hold);
    move_all(effects.finished, finished_);
    if (session.shares_memory() && !state_.view->is_replicated())
      self_.shares_memory_.store(true, std::memory_order_relaxed);
    if (std::exchange(lane.is_full, session.full()) != session.full()) {
      lane.is_full ? ++state_.full_lanes : --state_.full_lanes;
      if (lane.room) ready_.push_back(*std::exchange(lane.room, std::nullopt));
    }
    tick_by(session.next_tick());
  }

  void send() {
    state_.outbox.drain(
        [this](MemberIndex owner, const auto& messages) { self_.dialer_->send(owner, messages); });
  }

  void warn() {
    for (const Error& rollback : rollbacks_) self_.config_.warn_of_rollback(rollback);
    const std::lock_guard lock(state_.mutex);
    state_.warnings_due -= rollbacks_.size();
    if (state_.warnings_due == 0) move_all(state_.behind_warnings, finished_);
  }

  void complete(std::unique_ptr<OutgoingRequest> finished) const {
    OutgoingRequest& call = *finished;
    if (!call.error) call.error = call.reply.failure;
    if (!call.error && call.reply.held) {
      call.receipt = {nullptr, [requester = self_.weak_from_this(), to = call.to, lease = call.lease,
                                id = call.reply.id](void*) {
                        if (const auto alive = requester.lock()) alive->forget(to, lease, id);
                      }};
    }
    complete_request(std::move(finished), self_.config_.hello.holder, *self_.clock_);
  }

  const PoolStreams streams_;  // a caller that lends its thread does not lend its streams
  Requester& self_;
  Locked& state_;
  std::unique_lock<std::mutex> lock_;
  Time now_ = self_.now();
  RecycledVector<std::unique_ptr<Pending>> finished_;
  std::vector<Promise<>> ready_;
  std::vector<Error> rollbacks_;
  std::vector<std::pair<std::size_t, Future<>>> awaited_;
};

}  // namespace tensorhold
