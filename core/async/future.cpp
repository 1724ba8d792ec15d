#include "tensorhold/future.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <tuple>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/process.h"
#include "core/text.h"

namespace tensorhold {
namespace detail {
namespace {

// The states of a future's futex. It never leaves the last.
enum Sleepers : std::uint8_t { kNoSleeper, kSomeSleeper, kAllWoken };

// Unlike std::atomic's wait(), it has a time limit. It may return early.
void sleep_until_woken(std::atomic<std::uint32_t>& futex, Duration limit) {
  std::uint32_t none = kNoSleeper;
  futex.compare_exchange_strong(none, kSomeSleeper);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec timeout{.tv_sec = seconds.count(), .tv_nsec = (limit - seconds).count()};
  syscall(SYS_futex, &futex, FUTEX_WAIT_PRIVATE, int{kSomeSleeper}, &timeout);
}

void wake_all(std::atomic<std::uint32_t>& futex) {
  if (futex.exchange(kAllWoken) == kSomeSleeper) syscall(SYS_futex, &futex, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace

constinit std::atomic<ReadinessMaker> readiness_maker = nullptr;

FutureCore::FutureCore() : forks_(fork_count()) {}

// Only a future that a child process has inherited ends unfinished.
FutureCore::~FutureCore() {
  if (done()) return;
  for (auto* next = static_cast<Continuation*>(continuations_.load()); next != nullptr;) {
    delete std::exchange(next, next->next);
  }
}

void FutureCore::require_same_process() const {
  if (forks_ != fork_count()) throw already_closed("this future belongs to the parent process");
}

bool FutureCore::wait_for(Duration limit) {
  if (!done() && !sleep_until_done(limit)) return false;
  if (readiness_) readiness_->order_current_streams();
  return true;
}

bool FutureCore::sleep_until_done(Duration limit) {
  require_same_process();
  if (limit <= Duration::zero()) return false;
  const ThreadState& thread = ThreadState::current();
  thread.require_may_wait();
  // A thread that is lent runs other futures' callbacks, and so could overstay a limit.
  if (const auto completer = limit == kForever ? completer_.lock() : nullptr) completer->lend_thread(*this);
  if (done()) return true;

  constexpr Duration kInterruptPeriod = std::chrono::milliseconds(50);
  constexpr Duration kLongestSleep = std::chrono::hours(1);
  const Duration period = thread.interrupt_check != nullptr ? kInterruptPeriod : kLongestSleep;
  const Time deadline = after(Time::clock::now(), limit);
  for (Duration left = limit; left > Duration::zero(); left = until(deadline, Time::clock::now())) {
    sleep_until_woken(sleepers_, std::min(left, period));
    if (done()) return true;
    if (thread.interrupt_check != nullptr) thread.interrupt_check();
  }
  return done();
}

void FutureCore::add(std::unique_ptr<Continuation> continuation) {
  if (!done()) {
    require_same_process();
    continuation->context = CallContext::current();
    for (void* latest = continuations_.load(); latest != this;) {
      continuation->next = static_cast<Continuation*>(latest);
      if (!continuations_.compare_exchange_weak(latest, continuation.get())) continue;
      std::ignore = continuation.release();
      return;
    }
  }
  call(*continuation, shared_from_this());
}

void FutureCore::mark_seen() {
  seen_.store(true, std::memory_order_relaxed);
  if (const Error* failure = error()) failure->mark_seen(true);
}

void FutureCore::call(Continuation& continuation, const std::shared_ptr<FutureCore>& self) const {
  if (!readiness_) return continuation.run(self);
  readiness_->run_ordered([&] { continuation.run(self); });
}

void FutureCore::complete_with(const TensorList& tensors) {
  std::optional<Error> failure;
  try {
    readiness_ = readiness_maker.load(std::memory_order_relaxed)(tensors);
  } catch (...) {
    failure = Error::current();
  }
  complete(std::move(failure));
}

void FutureCore::complete(std::optional<Error> failure) {
  error_ = std::move(failure);
  if (error_) error_->mark_seen(false);  // whoever took it from another future has only passed it on
  auto* latest = static_cast<Continuation*>(continuations_.exchange(this));
  wake_all(sleepers_);
  if (latest == nullptr) return;

  Continuation* earliest = nullptr;
  while (latest != nullptr) {
    Continuation* const moved = std::exchange(latest, latest->next);
    moved->next = std::exchange(earliest, moved);
  }
  run_flattened([self = shared_from_this(), earliest] {
    for (Continuation* next = earliest; next != nullptr;) {
      const ContextScope scope(std::move(next->context));
      const std::unique_ptr<Continuation> continuation(std::exchange(next, next->next));
      self->call(*continuation, self);
    }
  });
}

void FutureCore::drop_promise() {
  if (promises_.fetch_sub(1, std::memory_order_acq_rel) == 1 && forks_ == fork_count() && claim()) {
    complete(already_closed("the future was abandoned: its promise was dropped unfinished"));
  }
}

void throw_wait_timeout(Duration limit) {
  throw timed_out("the future is not complete after {}; its operation goes on", human_duration(limit))
      .at("", Outcome::kUnknown);
}

void throw_completed_twice() { throw conflict("the future is already complete"); }

}  // namespace detail

Future<> ready_future() {
  const Promise<> promise;
  promise.set_value();
  return promise.future();
}

}  // namespace tensorhold
