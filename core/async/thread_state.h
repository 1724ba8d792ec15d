// All that Tensorhold keeps per thread.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "core/recycling.h"
#include "tensorhold/context.h"

namespace tensorhold {

class MemoryBudget;
class ThreadPool;

namespace detail {
class StreamChoice;
}

struct ThreadState {
  BlockCache blocks;
  CallContext context;
  detail::StreamChoice* streams = nullptr;  // the innermost scope that chose current streams
  InterruptScope::Check interrupt_check = nullptr;
  bool may_wait = true;
  bool may_call_driver = true;           // see Note [Driver calls]
  std::uint64_t party = 0;               // whose call is being handed to a function's own executor
  std::shared_ptr<MemoryBudget> budget;  // see Note [Budget]
  ThreadPool* pool = nullptr;            // the pool that this thread belongs to

  int depth = 0;  // of run_flattened()
  std::deque<std::function<void()>> put_off;

  static ThreadState& current();

  // Throws kInvalidArgument inside a NoWaitScope.
  void require_may_wait() const;
};

// Makes waiting throw on this thread until the end of the scope. It is for threads that serve many requests,
// all of which a wait would stall.
class NoWaitScope {
 public:
  NoWaitScope() : outer_(ThreadState::current().may_wait) { ThreadState::current().may_wait = false; }
  NoWaitScope(const NoWaitScope&) = delete;
  NoWaitScope& operator=(const NoWaitScope&) = delete;
  ~NoWaitScope() { ThreadState::current().may_wait = outer_; }

 private:
  bool outer_;
};

// Runs `step` at once, unless such steps already nest deep on this thread: then it runs when the
// outermost of them returns. A chain of any length thus takes a bounded stack. Steps must not throw.
template <class F>
void run_flattened(F step) {
  constexpr int kMaxNesting = 12;
  ThreadState& thread = ThreadState::current();
  if (thread.depth >= kMaxNesting) {
    thread.put_off.emplace_back(std::move(step));
    return;
  }
  ++thread.depth;
  step();
  while (thread.depth == 1 && !thread.put_off.empty()) {
    const std::function<void()> next = std::move(thread.put_off.front());
    thread.put_off.pop_front();
    next();
  }
  --thread.depth;
}

}  // namespace tensorhold
