// Somewhere to run tasks: an owner's loop, a thread pool, or a simulation.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "core/internals.h"
#include "tensorhold/future.h"

namespace tensorhold {

using Task = std::function<void()>;

class Executor {
 public:
  virtual ~Executor() = default;

  // Thread-safe, and never runs the task before it returns. A stopped executor drops it.
  virtual void post(Task task) = 0;

  // Like post(), for work of which one `party` (a client, say) may bring any amount. An executor with a queue
  // serves the parties round-robin.
  virtual void post_for(std::uint64_t /*party*/, Task task) { post(std::move(task)); }
};

// The future of `work()`, run on `executor`.
template <class F>
auto run_on(Executor& executor, F work) {
  const Promise<typename detail::Unwrap<std::invoke_result_t<F&>>::Type> promise;
  executor.post([promise, work = std::move(work)]() mutable { promise.set_from(work); });
  return promise.future();
}

// For code on `loop`: calls `callback(future)` there, at once if the future is complete.
template <class T, class F>
void when_done_on(const std::shared_ptr<Executor>& loop, const Future<T>& future, F callback) {
  if (future.done()) return callback(future);
  future.on_done([loop, callback = std::move(callback)](const Future<T>& done) mutable {
    loop->post([done, callback = std::move(callback)]() mutable { callback(done); });
  });
}

// As future.get(), but it moves the value out if nobody else has the future.
template <class T>
T take_result(Future<T> future) {
  if constexpr (!std::is_void_v<T>) {
    future.get();
    if (is_sole_holder(state_of(future))) return std::move(*state_of(future)->value);
  }
  return future.get();
}

// Completes with `future`, but neither fails with it nor keeps its value alive.
template <class T>
Future<> completion_of(const Future<T>& future) {
  return future.then([](const Future<T>&) {});
}

// Completes when the first of the two does.
inline Future<> first_of(const Future<>& a, const Future<>& b) {
  if (a.done()) return a;
  const Promise<> first;
  const auto complete = [first, won = std::make_shared<std::atomic<bool>>()](const Future<>&) {
    if (!won->exchange(true)) first.set_value();
  };
  a.on_done(complete);
  b.on_done(complete);
  return first.future();
}

}  // namespace tensorhold
