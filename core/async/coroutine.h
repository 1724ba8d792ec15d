// Lets a function that returns a Future be a coroutine, so that a protocol of several steps reads from
// top to bottom. It starts at once, and must take its parameters by value unless they outlive it.
//
// GCC 12 destroys some temporaries twice inside a co_await expression: await named variables only.
#pragma once

#include <coroutine>
#include <memory>
#include <optional>
#include <utility>

#include "core/async/executor.h"
#include "core/recycling.h"
#include "tensorhold/future.h"

namespace tensorhold {
namespace detail {

template <class T>
struct CoroutineResult {
  void return_value(T returned) { value.emplace(std::move(returned)); }
  std::optional<T> value;
};

template <>
struct CoroutineResult<void> {
  void return_void() { value.emplace(); }
  std::optional<std::monostate> value;
};

template <class T>
struct CoroutinePromise : CoroutineResult<T>, Recycled {
  Future<T> get_return_object() { return promise.future(); }
  std::suspend_never initial_suspend() noexcept { return {}; }
  void unhandled_exception() { error = Error::current(); }

  // The future completes only here, so that a waiter finds the coroutine's locals destroyed.
  std::suspend_never final_suspend() noexcept {
    if (error) {
      promise.set_error(*error);
    } else if (this->value) {
      promise.set_value(std::move(*this->value));
    }
    return {};
  }

  Promise<T> promise;
  std::optional<Error> error;
};

// A suspended coroutine, destroyed if nobody resumes it.
class Suspended {
 public:
  explicit Suspended(std::coroutine_handle<> handle) : handle_(handle) {}
  Suspended(const Suspended&) = delete;
  Suspended& operator=(const Suspended&) = delete;
  ~Suspended() {
    if (handle_) handle_.destroy();
  }

  void resume() {
    const ContextScope scope(std::move(context_));
    std::exchange(handle_, nullptr).resume();
  }

 private:
  std::coroutine_handle<> handle_;
  CallContext context_ = CallContext::current();
};

}  // namespace detail

// Awaiting it gives the future's value, or throws its error.
template <class T>
class Awaiter {
 public:
  Awaiter(Future<T> future, std::shared_ptr<Executor> loop)
      : future_(std::move(future)), loop_(std::move(loop)) {}

  bool await_ready() const { return future_.done(); }

  void await_suspend(std::coroutine_handle<> handle) const {
    // Copied, because another thread may resume the coroutine and destroy this awaiter at any moment.
    const Future<T> future = future_;
    future.on_done(
        [loop = loop_, suspended = make_recycled<detail::Suspended>(handle)](const Future<T>&) mutable {
          if (!loop) return suspended->resume();
          loop->post([suspended = std::move(suspended)] { suspended->resume(); });
        });
  }

  T await_resume() const { return future_.get(); }

 private:
  Future<T> future_;
  std::shared_ptr<Executor> loop_;
};

// Resumes the coroutine on whichever thread completes the future.
template <class T>
Awaiter<T> operator co_await(const Future<T>& future) {
  return {future, nullptr};
}

// Resumes the coroutine on `loop`, where it must be running now. If the loop has stopped, the coroutine is
// destroyed instead.
template <class T>
Awaiter<T> on(const std::shared_ptr<Executor>& loop, const Future<T>& future) {
  return {future, loop};
}

}  // namespace tensorhold

template <class T, class... Args>
struct std::coroutine_traits<tensorhold::Future<T>, Args...> {
  using promise_type = tensorhold::detail::CoroutinePromise<T>;
};
