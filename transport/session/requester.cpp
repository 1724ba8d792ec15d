#include "transport/session/requester.h"

#include <absl/container/inlined_vector.h>
#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "core/fail.h"
#include "core/telemetry/observers.h"
#include "core/text.h"
#include "transport/session/requester_step.h"

namespace tensorhold {
namespace {

constexpr Duration kGoodbyeTime = std::chrono::milliseconds(400);

bool is_interrupted(const Pending& pending) {
  const auto& flag = static_cast<const OutgoingRequest&>(pending).interrupted;
  return flag && *flag;
}

bool is_worth_finishing(const Pending& pending) {
  const Handling& handling = pending.handling;
  return handling.is_write() && (pending.deadline != kNever || handling.effect != Effect::kRunsFunction);
}

}  // namespace

Requester::Requester(Config config, std::shared_ptr<const Clock> clock, std::unique_ptr<Dialer> dialer)
    : config_(std::move(config)),
      clock_(std::move(clock)),
      locked_(std::make_unique<Locked>()),
      dialer_(std::move(dialer)) {
  follow_roster();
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
    const auto view = config_.roster->view();
    call.observation->start(
        {.operation = std::string(call.handling.method),
         .subject = std::string(call.handling.subject),
         .owner =
             view->members.at(call.to.is_partition ? view->head_of(call.to.index) : call.to.index).name});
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
  if (!requests.front()->to.is_partition) follow_roster(step);
  if (is_interrupted(*requests.front())) throw already_closed("the caller was interrupted");
  if (ReadOrder::may_be_held(*requests.front())) locked_->last_id += ReadOrder::kRoomForRepeats;
  const RequestId call = locked_->last_id + 1;
  absl::InlinedVector<std::pair<Lane*, Duration>, 8> holds;
  for (std::unique_ptr<OutgoingRequest>& request : requests) {
    Lane& lane = locked_->lane_to(request->to);
    Session& session = lane.session;
    if (!request->awaited && request->holds_barrier) request->epoch = locked_->epoch;
    if (request->epoch && is_worth_finishing(*request)) request->write_epoch = locked_->write_epoch;
    holds.emplace_back(&lane, locked_->outbox.hold_for(*request, session.pending_count(), step.now()));
    request->submitted = step.now();
    request->request().id = ++locked_->last_id;
    request->request().call = call;
    session.enqueue(std::move(request));
  }
  // Only now, since sending may release the lock.
  for (const auto& [lane, hold] : holds) {
    step.with(*lane, [](Session& session, Time now, auto& out) { session.on_enqueued(now, out); }, hold);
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

void Requester::forget(Destination to, LeaseId lease, RequestId id) {
  if (closed()) return;
  Step step(*this);
  step.with(locked_->lane_to(to),
            [&](Session& session, Time now, auto& out) { session.forget(lease, id, now, out); });
}

void Requester::resume_after(const Future<>& awaited, std::size_t lane) {
  awaited.on_done([weak = weak_from_this(), lane](const Future<>&) {
    const auto self = weak.lock();
    if (!self) return;
    // This is a GPU's watcher thread, which has no time for the callbacks that a step may run.
    self->call_after({}, [requester = self.get(), lane] {
      Step step(*requester);
      step.with(*requester->locked_->lanes[lane],
                [](Session& session, Time now, auto& out) { session.resume(now, out); });
    });
  });
}

void Requester::await_room(Destination to, Time deadline) {
  require_open();
  if (locked_->full_lanes.load(std::memory_order_relaxed) == 0) return;
  follow_roster();
  std::unique_lock lock(locked_->mutex);
  Lane& lane = locked_->lane_to(to);
  if (!lane.is_full) return;
  const Future<> room = (lane.room ? *lane.room : lane.room.emplace()).future();
  const std::string name = lane.session.owner_name();
  lock.unlock();
  if (ThreadState::current().may_wait && room.wait_for(until(deadline, now()))) return;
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
    for (const auto& lane : locked_->lanes) pending += lane->session.pending_count();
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

std::shared_ptr<void> Requester::hold_barriers() {
  const std::lock_guard lock(locked_->mutex);
  return std::make_shared<std::array<std::shared_ptr<Epoch>, 2>>(
      std::array{locked_->epoch, locked_->write_epoch});
}

std::optional<Error> Requester::take_unseen_rollback() {
  const std::lock_guard lock(locked_->mutex);
  std::optional<Error> first;
  for (const auto& lane : locked_->lanes) {
    std::optional<Error> unseen = lane->session.take_unseen_rollback();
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

Requester::Standing Requester::standing(Destination to) const {
  const std::lock_guard lock(locked_->mutex);
  if (!to.is_partition && to.index >= locked_->view->members.size()) return {};
  const Session& session = locked_->lane_to(to).session;
  return {session.lease(), session.overdue(now()), session.history(), session.silence(now())};
}

std::size_t Requester::pending_count() const {
  const std::lock_guard lock(locked_->mutex);
  std::size_t count = 0;
  for (const auto& lane : locked_->lanes) count += lane->session.pending_count();
  return count;
}

std::size_t Requester::lease_count() const {
  const std::lock_guard lock(locked_->mutex);
  std::set<MemberIndex> owners;
  for (const auto& lane : locked_->lanes) {
    if (lane->session.has_lease()) owners.insert(lane->owner);
  }
  return owners.size();
}

Time Requester::on_tick() {
  std::vector<Task> due;
  {
    Step step(*this);
    locked_->next_tick = Time::min();
    step.with_each([](Session& session, Time now, auto& out) {
      if (now >= session.next_tick()) session.on_tick(now, out);
    });
    scout(step);
    auto& timers = locked_->timers;
    while (!timers.empty() && timers.begin()->first <= step.now()) {
      due.push_back(std::move(timers.extract(timers.begin()).mapped()));
    }
  }
  for (const Task& task : due) task();
  pool_.on_tick(now());
  shared_pool_.on_tick(now());

  const std::lock_guard lock(locked_->mutex);
  Time next = std::min({locked_->outbox.due(), locked_->next_scouting,
                        locked_->timers.empty() ? kNever : locked_->timers.begin()->first});
  for (const auto& lane : locked_->lanes) next = std::min(next, lane->session.next_tick());
  return locked_->next_tick = next;
}

void Requester::renew() {
  Step(*this).with_each([](Session& session, Time now, auto& out) { session.renew(now, out); });
}

}  // namespace tensorhold
