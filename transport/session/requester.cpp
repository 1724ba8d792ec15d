#include "transport/session/requester.h"

#include <absl/container/inlined_vector.h>
#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <mutex>

#include "core/fail.h"
#include "core/recycling.h"
#include "core/telemetry/observers.h"
#include "core/text.h"
#include "tensor/streams/ordering.h"
#include "transport/session/completion.h"
#include "transport/session/outbox.h"
#include "transport/session/session.h"

namespace tensorhold {
namespace {

constexpr Duration kGoodbyeTime = std::chrono::milliseconds(400);

// While another thread takes the acknowledgements, an upload's window may never fill. A caller must still get
// on to its next owner, and look out for interrupts.
constexpr int kMostCopiesInARow = 16;

bool is_interrupted(const Pending& pending) {
  const auto& flag = static_cast<const OutgoingRequest&>(pending).interrupted;
  return flag && *flag;
}

bool is_worth_finishing(const Pending& pending) {
  const Handling& handling = pending.handling;
  return handling.is_write() && (pending.deadline != kNever || handling.effect != Effect::kRunsFunction);
}

}  // namespace

struct Requester::Locked {
  explicit Locked(std::size_t owners) : full(owners), outbox(owners) {}

  std::vector<std::atomic<bool>> full;  // by owner: what its session last said

  std::mutex mutex;  // guards the rest; the dialer's lock is taken inside it
  std::deque<Session> sessions;
  Session::Effects effects;
  Outbox outbox;
  RequestId last_id = 0;
  std::shared_ptr<Epoch> epoch = std::make_shared<Epoch>();
  std::shared_ptr<Epoch> write_epoch = std::make_shared<Epoch>();
  std::map<MemberIndex, Promise<>> awaiting_room;
  std::optional<Promise<>> awaiting_goodbyes;
  std::multimap<Time, Task> timers;
  Time next_tick = Time::min();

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
    const auto has_lease = [](const Session& session) { return session.has_lease(); };
    if (state_.awaiting_goodbyes && std::ranges::none_of(state_.sessions, has_lease)) {
      ready_.push_back(*std::exchange(state_.awaiting_goodbyes, std::nullopt));
    }
    lock_.unlock();
    for (const auto& [owner, awaited] : awaited_) self_.resume_after(awaited, owner);
    if (finished_.empty() && ready_.empty() && rollbacks_.empty()) return;
    const NoWaitScope no_wait;
    for (const Error& rollback : rollbacks_) self_.config_.warn_of_rollback(rollback);
    for (std::unique_ptr<Pending>& pending : finished_) {
      complete(std::unique_ptr<OutgoingRequest>(static_cast<OutgoingRequest*>(pending.release())));
    }
    for (const Promise<>& promise : ready_) promise.set_value();
  }

  // Calls event(session, now, effects), and applies the effects. Messages go within `hold`. The lock is
  // released meanwhile for large copies; see Note [Copies].
  template <class F>
  void with(MemberIndex owner, F event, Duration hold = {}) {
    const NoDriverScope no_driver;
    Session& session = state_.sessions.at(owner);
    Session::Effects& effects = state_.effects;
    event(session, now_, effects);
    take_effects(owner, hold);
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
      take_effects(owner, hold);
    }
  }

  template <class F>
  void with_each(F event) {
    for (MemberIndex owner = 0; owner < state_.sessions.size(); ++owner) with(owner, event);
  }

  void tick_by(Time time) {
    if (time >= state_.next_tick) return;
    state_.next_tick = time;
    self_.dialer_->wake();
  }

  Time now() const { return now_; }

 private:
  void take_effects(MemberIndex owner, Duration hold) {
    const Session& session = state_.sessions[owner];
    Session::Effects& effects = state_.effects;
    if (std::exchange(effects.redial, false)) self_.dialer_->redial(owner);
    if (effects.awaited) awaited_.emplace_back(owner, *std::exchange(effects.awaited, std::nullopt));
    if (effects.rollback) rollbacks_.push_back(*std::exchange(effects.rollback, std::nullopt));
    state_.outbox.add(owner, effects.sends, now_, hold);
    std::ranges::move(effects.finished, std::back_inserter(finished_));
    effects.finished.clear();
    if (session.shares_memory()) self_.shares_memory_.store(true, std::memory_order_relaxed);
    state_.full[owner].store(session.full(), std::memory_order_relaxed);
    if (!session.full() && !state_.awaiting_room.empty()) {
      if (auto waiting = state_.awaiting_room.extract(owner)) ready_.push_back(std::move(waiting.mapped()));
    }
    tick_by(session.next_tick());
  }

  void send() {
    state_.outbox.drain(
        [this](MemberIndex owner, const auto& messages) { self_.dialer_->send(owner, messages); });
  }

  void complete(std::unique_ptr<OutgoingRequest> finished) const {
    OutgoingRequest& call = *finished;
    if (!call.error) call.error = call.reply.failure;
    if (!call.error && call.reply.held) {
      call.receipt = {nullptr, [requester = self_.weak_from_this(), owner = call.owner, lease = call.lease,
                                id = call.reply.id](void*) {
                        if (const auto alive = requester.lock()) alive->forget(owner, lease, id);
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
  std::vector<std::pair<MemberIndex, Future<>>> awaited_;
};

Requester::Requester(Config config, std::shared_ptr<const Clock> clock, std::unique_ptr<Dialer> dialer)
    : config_(std::move(config)),
      clock_(std::move(clock)),
      locked_(std::make_unique<Locked>(config_.members.size())),
      dialer_(std::move(dialer)) {
  for (const Member& member : config_.members) {
    Hello hello = config_.hello;
    hello.member = member.name;
    locked_->sessions.emplace_back(std::move(hello), member.address, config_.limits, pool_,
                                   !config_.warn_of_rollback, config_.reach);
  }
}

Requester::~Requester() {
  dialer_->stop();
  close();
}

Time Requester::deadline(Timeout timeout) const {
  if (timeout && *timeout < Duration::zero()) throw invalid_argument("a timeout must not be negative");
  return std::min(after(now(), timeout.value_or(config_.timeout)), CallContext::current().deadline);
}

std::shared_ptr<Storage> Requester::allocate_staging(std::size_t bytes) {
  std::shared_ptr<Storage> shared;
  if (bytes >= config_.limits.min_placed_bytes && shares_memory_.load(std::memory_order_relaxed)) {
    // Few sizes, since there are few arrays.
    shared = shared_pool_.allocate(std::max(std::bit_ceil(bytes), BufferPool::kMinPooledBytes));
  }
  return shared ? shared : pool_.allocate(bytes);
}

void Requester::require_open() const {
  if (inherited()) {
    throw already_closed("this handle belongs to the parent process; connect again after fork()");
  }
  if (closed_) throw already_closed("the client '{}' is closed", printable(config_.hello.holder));
}

void Requester::prepare(OutgoingRequest& call) const {
  const CallContext& context = CallContext::current();
  call.trace = context.trace;
  call.interrupted = context.interrupted;
  call.awaited = context.interrupted != nullptr;
  call.observation = Observation::sample();
  if (call.observation) {
    call.observation->start({.operation = std::string(call.handling.method),
                             .subject = std::string(call.handling.subject),
                             .owner = config_.members.at(call.owner).name});
  }
  if (call.sink) call.feeds = call.sink->feeds();
  call.request().payload_bytes = call.payload.bytes();
  call.request().traced = context.trace != nullptr;
  call.request().observed = context.observed;
}

RequestId Requester::submit(std::span<std::unique_ptr<OutgoingRequest>> requests) {
  require_open();
  for (const auto& request : requests) prepare(*request);

  Step step(*this);
  require_open();
  if (is_interrupted(*requests.front())) throw already_closed("the caller was interrupted");
  const RequestId call = locked_->last_id + 1;
  absl::InlinedVector<std::pair<MemberIndex, Duration>, 8> holds;
  for (std::unique_ptr<OutgoingRequest>& request : requests) {
    Session& session = locked_->sessions.at(request->owner);
    if (!request->awaited && request->holds_barrier) request->epoch = locked_->epoch;
    if (request->epoch && is_worth_finishing(*request)) request->write_epoch = locked_->write_epoch;
    holds.emplace_back(request->owner,
                       locked_->outbox.hold_for(*request, session.pending_count(), step.now()));
    request->submitted = step.now();
    request->request().id = ++locked_->last_id;
    request->request().call = call;
    session.enqueue(std::move(request));
  }
  // Only now, since sending may release the lock.
  for (const auto& [owner, hold] : holds) {
    step.with(owner, [](Session& session, Time now, auto& out) { session.on_enqueued(now, out); }, hold);
  }
  return call;
}

void Requester::abandon_call(RequestId call) {
  const auto is_of_call = [call](const Pending& pending) { return pending.request().call == call; };
  Step(*this).with_each(
      [&](Session& session, Time now, auto& out) { session.abandon(is_of_call, now, out); });
}

void Requester::call_off(RequestId call) {
  const auto is_of_call = [call](const Pending& pending) { return pending.request().call == call; };
  Step(*this).with_each(
      [&](Session& session, Time now, auto& out) { session.call_off(is_of_call, now, out); });
}

void Requester::forget(MemberIndex owner, LeaseId lease, RequestId id) {
  if (closed()) return;
  Step(*this).with(owner,
                   [&](Session& session, Time now, auto& out) { session.forget(lease, id, now, out); });
}

void Requester::resume_after(const Future<>& awaited, MemberIndex owner) {
  awaited.on_done([weak = weak_from_this(), owner](const Future<>&) {
    const auto self = weak.lock();
    if (!self) return;
    // This is a GPU's watcher thread, which has no time for the callbacks that a step may run.
    self->call_after({}, [requester = self.get(), owner] {
      Step(*requester).with(owner, [](Session& session, Time now, auto& out) { session.resume(now, out); });
    });
  });
}

void Requester::await_room(MemberIndex owner, Time deadline) {
  require_open();
  if (!locked_->full.at(owner).load(std::memory_order_relaxed)) return;
  std::unique_lock lock(locked_->mutex);
  if (!locked_->sessions[owner].full()) return;
  const Future<> room = locked_->awaiting_room[owner].future();
  lock.unlock();
  if (ThreadState::current().may_wait && room.wait_for(until(deadline, now()))) return;
  const std::string& name = config_.members[owner].name;
  throw resource_exhausted(
      "{} requests, {} of copies or {} from GPUs are waiting for {} already; wait for some of them first",
      kMaxPendingRequests, human_bytes(kMaxCopiedBytes), human_bytes(kMaxStagedBytes), name)
      .at(name, Outcome::kNotRun);
}

CallContext Requester::interruptible_context() const {
  require_open();
  ThreadState::current().require_may_wait();
  CallContext context = CallContext::current();
  context.interrupted = make_recycled<std::atomic<bool>>(false);
  return context;
}

void Requester::wait(detail::FutureCore& future) {
  if (!future.done()) dialer_->lend_thread(future, false);
  try {
    future.wait_for(kForever);
  } catch (...) {
    *CallContext::current().interrupted = true;
    if (!inherited()) {
      Step(*this).with_each(
          [](Session& session, Time now, auto& out) { session.abandon(is_interrupted, now, out); });
      // A continuation may be at work on the caller's buffers. With its requests gone, it ends soon.
      const InterruptScope undisturbed(nullptr);
      future.wait_for(kForever);
    }
    throw;
  }
}

// The request may be among those that are held back. See Note [Batching].
void Requester::lend_thread(detail::FutureCore& future) {
  std::size_t pending = 0;
  {
    const Step step(*this);
    locked_->outbox.hurry();
    for (const Session& session : locked_->sessions) pending += session.pending_count();
    if (pending >= Outbox::kDeepPipeline) locked_->outbox.expect_caller_back(step.now());
  }
  dialer_->lend_thread(future, pending >= Outbox::kDeepPipeline);
}

Future<> Requester::barrier() {
  std::shared_ptr<Epoch> ended;
  const Step step(*this);
  locked_->outbox.hurry();
  ended = Epoch::advance(locked_->epoch);
  return ended->over();
}

Future<> Requester::writes_barrier() {
  std::shared_ptr<Epoch> ended;
  const Step step(*this);
  locked_->outbox.hurry();
  ended = Epoch::advance(locked_->write_epoch);
  return ended->over();
}

std::optional<Error> Requester::take_unseen_rollback() {
  const std::lock_guard lock(locked_->mutex);
  std::optional<Error> first;
  for (Session& session : locked_->sessions) {
    std::optional<Error> unseen = session.take_unseen_rollback();
    if (!first) first = std::move(unseen);
  }
  return first;
}

Failures Requester::take_unseen() {
  Failures unseen = unseen_errors_->take();
  if (const std::optional<Error> news = take_unseen_rollback())
    unseen.errors.insert(unseen.errors.begin(), *news);
  return unseen;
}

void Requester::call_after(Duration delay, Task task) {
  Step step(*this);
  if (closed_) return;
  locked_->timers.emplace(step.now() + delay, std::move(task));
  step.tick_by(step.now() + delay);
}

Future<> Requester::close() {
  std::multimap<Time, Task> dropped;  // they may hold this requester
  Step step(*this);
  dropped.swap(locked_->timers);
  if (!locked_->awaiting_goodbyes) locked_->awaiting_goodbyes.emplace();
  if (!closed_.exchange(true)) {
    step.with_each([](Session& session, Time now, auto& out) { session.close(now, out); });
  }
  return locked_->awaiting_goodbyes->future();
}

std::optional<Error> Requester::shut_down(Duration grace, Ending ending) {
  if (!ThreadState::current().may_wait) {
    close();
    return report_unseen(true);
  }
  const std::lock_guard lock(locked_->shutdown_mutex);
  if (locked_->shut_down) return std::nullopt;
  barrier().wait_for(grace);
  const bool cuts_writes = !writes_barrier().done();
  close().wait_for(kGoodbyeTime);
  dialer_->stop();
  locked_->shut_down = true;
  return report_unseen(ending == Ending::kAsked || cuts_writes);
}

std::optional<Error> Requester::report_unseen(bool given_up_too) {
  Failures unseen = take_unseen();
  if (!given_up_too)
    std::erase_if(unseen.errors, [](const Error& error) { return error.code() == Code::kClosed; });
  if (unseen.errors.empty()) return std::nullopt;
  if (config_.report_unseen) config_.report_unseen(unseen.describe(config_.hello.holder));
  return unseen.errors.front();
}

Requester::Standing Requester::standing(MemberIndex owner) const {
  const std::lock_guard lock(locked_->mutex);
  const Session& session = locked_->sessions.at(owner);
  return {session.lease(), session.overdue(now()), session.history()};
}

std::size_t Requester::pending_count() const {
  const std::lock_guard lock(locked_->mutex);
  std::size_t count = 0;
  for (const Session& session : locked_->sessions) count += session.pending_count();
  return count;
}

std::size_t Requester::lease_count() const {
  const std::lock_guard lock(locked_->mutex);
  return static_cast<std::size_t>(std::ranges::count_if(locked_->sessions, &Session::has_lease));
}

void Requester::on_messages(MemberIndex owner, std::span<const Message> messages) {
  Step step(*this);

  for (const Message& message : messages) {
    step.with(owner, [&](Session& session, Time now, auto& out) { session.on_message(message, now, out); });
  }
}

void Requester::on_denied(MemberIndex owner, const Error& denial) {
  Step(*this).with(owner, [&](Session& session, Time, auto& out) { session.on_denied(denial, out); });
}

Time Requester::on_tick() {
  std::vector<Task> due;
  {
    Step step(*this);
    locked_->next_tick = Time::min();
    step.with_each([](Session& session, Time now, auto& out) {
      if (now >= session.next_tick()) session.on_tick(now, out);
    });
    auto& timers = locked_->timers;
    while (!timers.empty() && timers.begin()->first <= step.now()) {
      due.push_back(std::move(timers.extract(timers.begin()).mapped()));
    }
  }
  for (const Task& task : due) task();
  pool_.on_tick(now());
  shared_pool_.on_tick(now());

  const std::lock_guard lock(locked_->mutex);
  Time next =
      std::min(locked_->outbox.due(), locked_->timers.empty() ? kNever : locked_->timers.begin()->first);
  for (const Session& session : locked_->sessions) next = std::min(next, session.next_tick());
  return locked_->next_tick = next;
}

void Requester::renew() {
  Step(*this).with_each([](Session& session, Time now, auto& out) { session.renew(now, out); });
}

}  // namespace tensorhold
