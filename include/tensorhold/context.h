// The call context: what an operation inherits from the code that starts it.
#pragma once

#include <atomic>
#include <memory>

#include "tensorhold/time.h"

namespace tensorhold {

class Trace;

// Each thread has one. It follows continuations, and travels with requests into remote functions.
struct CallContext {
  Time deadline = kNever;        // no operation started here outlasts it
  std::shared_ptr<Trace> trace;  // where spans go, if anywhere
  bool observed = true;          // whether observers see operations started here

  // Set inside a call that waits, and raised if that wait is interrupted.
  std::shared_ptr<std::atomic<bool>> interrupted;

  static const CallContext& current();
};

// Makes `context` the thread's own until the end of the scope.
class ContextScope {
 public:
  explicit ContextScope(CallContext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  CallContext outer_;
};

// While it lives, every wait on this thread calls `check` each 50 ms. If that throws, the call that
// waits gives up its requests, lets go of the caller's buffers, and passes the exception on.
class InterruptScope {
 public:
  using Check = void (*)();

  explicit InterruptScope(Check check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  Check outer_;
};

}  // namespace tensorhold
