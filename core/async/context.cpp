#include "tensorhold/context.h"

#include <pthread.h>

#include <utility>

#include "core/async/thread_state.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

constinit thread_local ThreadState* thread_state = nullptr;

// Other thread-locals and statics may destroy handles after a plain thread-local would be gone. The
// destructor of a pthread key runs later than theirs, runs again if need be, and never runs for main().
[[gnu::cold, gnu::noinline]] ThreadState& start_thread_state() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    const auto destroy = [](void*) { delete std::exchange(thread_state, nullptr); };
    invariant(pthread_key_create(&created, destroy) == 0, "a pthread key is left");
    return created;
  }();
  thread_state = new ThreadState;
  pthread_setspecific(key, thread_state);
  return *thread_state;
}

}  // namespace

ThreadState& ThreadState::current() {
  ThreadState* const state = thread_state;
  return state != nullptr ? *state : start_thread_state();
}

void ThreadState::require_may_wait() const {
  if (may_wait) return;
  throw invalid_argument(
      "cannot wait on one of Tensorhold's own threads, which other requests need: "
      "use the _async form, and then() or a returned future");
}

const CallContext& CallContext::current() { return ThreadState::current().context; }

ContextScope::ContextScope(CallContext context)
    : outer_(std::exchange(ThreadState::current().context, std::move(context))) {}

ContextScope::~ContextScope() { std::swap(ThreadState::current().context, outer_); }

InterruptScope::InterruptScope(Check check)
    : outer_(std::exchange(ThreadState::current().interrupt_check, check)) {}

InterruptScope::~InterruptScope() { ThreadState::current().interrupt_check = outer_; }

}  // namespace tensorhold
