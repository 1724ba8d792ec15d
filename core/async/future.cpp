#include "tensorhold/future.h"

#include <algorithm>
#include <condition_variable>

#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/process.h"
#include "core/text.h"

namespace tensorhold {
namespace detail {

constinit std::atomic<ReadinessMaker> readiness_maker = nullptr;

// The first thread that waits makes this, since most futures are never waited for.
struct FutureCore::Sleepers {
  std::condition_variable woken;
};

FutureCore::FutureCore() : forks_(fork_count()) {}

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
  constexpr Duration kInterruptPeriod = std::chrono::milliseconds(50);
  constexpr Duration kLongestSleep = std::chrono::hours(1);
  const Duration period = thread.interrupt_check != nullptr ? kInterruptPeriod : kLongestSleep;
  const Time deadline = after(Time::clock::now(), limit);
  for (Duration left = limit; left > Duration::zero(); left = until(deadline, Time::clock::now())) {
    {
      std::unique_lock lock(mutex_);
      if (!sleepers_) sleepers_ = std::make_shared<Sleepers>();
      if (sleepers_->woken.wait_for(lock, std::min(left, period), [this] { return done(); })) return true;
    }
    if (thread.interrupt_check != nullptr) thread.interrupt_check();
  }
  return done();
}

void FutureCore::add_callback(Callback callback) {
  if (!done()) {
    require_same_process();
    const std::lock_guard lock(mutex_);
    if (!done()) {
      continuations_.push_back({std::move(callback), CallContext::current()});
      return;
    }
  }
  call(callback, shared_from_this());
}

void FutureCore::mark_seen() {
  seen_.store(true, std::memory_order_relaxed);
  if (const Error* failure = error()) failure->mark_seen(true);
}

void FutureCore::call(const Callback& callback, const std::shared_ptr<FutureCore>& self) const {
  if (!readiness_) return callback(self);
  readiness_->run_ordered([&] { callback(self); });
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
  std::vector<Continuation> continuations;
  Sleepers* sleepers = nullptr;
  {
    const std::lock_guard lock(mutex_);
    done_.store(true, std::memory_order_release);
    continuations.swap(continuations_);
    sleepers = sleepers_.get();
  }
  if (sleepers != nullptr) sleepers->woken.notify_all();
  if (continuations.empty()) return;
  run_flattened([self = shared_from_this(), continuations = std::move(continuations)]() mutable {
    for (Continuation& continuation : continuations) {
      const ContextScope scope(std::move(continuation.context));
      // The callback is moved out first, so that its captures are freed inside this step.
      self->call(std::exchange(continuation.callback, nullptr), self);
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
