// Futures and promises. Both are cheap handles that any thread may copy and use.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tensorhold/context.h"
#include "tensorhold/error.h"
#include "tensorhold/find_tensors.h"
#include "tensorhold/time.h"

namespace tensorhold {

template <class T>
class Future;
template <class T>
class Promise;

namespace detail {

struct Internals;  // the library's own access to what its handles hold

// What the user of a value must wait for on the GPUs that hold its tensors.
class Readiness {
 public:
  virtual ~Readiness() = default;

  // Throws only for a stream that is being captured: a GPU that has failed says so at its next use.
  virtual void order_current_streams() const = 0;

  // Calls `callback` with pool streams as the current ones, ordered likewise.
  virtual void run_ordered(const std::function<void()>& callback) const = 0;
};

// Gives null for host tensors. It is null itself until the process first uses a GPU.
using ReadinessMaker = std::unique_ptr<const Readiness> (*)(const TensorList& tensors);
extern std::atomic<ReadinessMaker> readiness_maker;

// The part of a future that does not depend on its value's type.
class FutureCore : public std::enable_shared_from_this<FutureCore> {
 public:
  using Callback = std::function<void(const std::shared_ptr<FutureCore>&)>;

  FutureCore();

  bool done() const { return done_.load(std::memory_order_acquire); }
  bool wait_for(Duration limit);
  void add_callback(Callback callback);

  // The first caller gets true, and must then call complete().
  bool claim() { return !claimed_.exchange(true, std::memory_order_acq_rel); }
  void complete(std::optional<Error> failure);
  void complete_with(const TensorList& tensors);

  void add_promise() { promises_.fetch_add(1, std::memory_order_relaxed); }
  void drop_promise();

  const Error* error() const { return done() && error_ ? &*error_ : nullptr; }
  const Readiness* readiness() const { return done() ? readiness_.get() : nullptr; }
  void mark_seen();
  bool seen() const { return seen_.load(std::memory_order_relaxed); }

 private:
  struct Continuation {
    Callback callback;
    CallContext context;
  };
  struct Sleepers;

  void require_same_process() const;
  bool sleep_until_done(Duration limit);
  void call(const Callback& callback, const std::shared_ptr<FutureCore>& self) const;

  std::mutex mutex_;  // guards continuations_ and sleepers_
  std::vector<Continuation> continuations_;
  std::shared_ptr<Sleepers> sleepers_;
  std::optional<Error> error_;
  std::unique_ptr<const Readiness> readiness_;
  std::uint32_t forks_;  // tells a child process that nothing will ever complete this future there
  std::atomic<int> promises_ = 0;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> done_ = false;
  std::atomic<bool> seen_ = false;
};

template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
struct FutureState : FutureCore {
  std::optional<Stored<T>> value;
};

template <class T>
struct Unwrap {
  using Type = T;
};
template <class T>
struct Unwrap<Future<T>> {
  using Type = T;
};

[[noreturn]] void throw_wait_timeout(Duration limit);
[[noreturn]] void throw_completed_twice();

}  // namespace detail

// The result of an operation that may not have finished. It completes exactly once.
//
// Callbacks run in the call context of whoever added them, on the thread that completes the future
// (or at once, if it is complete). That is often one that other requests need, where waiting throws.
//
// With tensors on a GPU, complete means enqueued on the completing thread's current streams. get() and
// wait_for() make the caller's current streams wait for that work, and the tensors' memory is not reused
// before those streams are through with it. Callbacks run on pool streams that are ordered likewise.
template <class T = void>
class Future {
 public:
  using Type = T;

  bool done() const { return state_->done(); }

  // False if the future is still unfinished after `limit`.
  bool wait_for(Duration limit) const { return state_->wait_for(limit); }

  // Waits, then returns the value or throws the error. Throws kTimeout once `limit` has passed,
  // which leaves the operation running; an operation always ends by its own deadline.
  std::add_lvalue_reference_t<const T> get(Duration limit = kForever) const {
    if (!wait_for(limit)) detail::throw_wait_timeout(limit);
    if (const Error* failure = error()) throw *failure;
    if constexpr (!std::is_void_v<T>) return *state_->value;
  }

  // The error of a future that has failed, else null. Never waits.
  const Error* error() const {
    const Error* failure = state_->error();
    if (failure != nullptr) state_->mark_seen();
    return failure;
  }

  // Calls `callback(future)` once this one is complete. The callback must not throw.
  template <class F>
  void on_done(F callback) const {
    state_->add_callback([callback = std::move(callback)](const auto& core) mutable {
      callback(Future(std::static_pointer_cast<detail::FutureState<T>>(core)));
    });
  }

  // The future of `continuation(future)`, which runs on success and on failure alike. What it throws
  // fails the new future only. If it returns a future, the new one completes with that.
  template <class F>
  auto then(F continuation) const {
    using Result = std::remove_cvref_t<std::invoke_result_t<F&, const Future&>>;
    Promise<typename detail::Unwrap<Result>::Type> child;
    on_done([child, continuation = std::move(continuation)](const Future& parent) mutable {
      child.set_from([&]() -> Result { return continuation(parent); });
    });
    return child.future();
  }

 private:
  friend struct detail::Internals;
  friend class Promise<T>;
  explicit Future(std::shared_ptr<detail::FutureState<T>> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::FutureState<T>> state_;
};

// The writing end of a future. Completing it twice throws kConflict. If every copy is dropped first,
// the future fails with kClosed, so that nobody waits for ever and its callbacks are freed.
template <class T = void>
class Promise {
 public:
  Promise() : state_(std::make_shared<detail::FutureState<T>>()) { state_->add_promise(); }
  Promise(const Promise& other) : state_(other.state_) { state_->add_promise(); }
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Promise() {
    if (state_) state_->drop_promise();
  }

  Future<T> future() const { return Future<T>(state_); }

  void set_value(detail::Stored<T> value) const {
    if (!state_->claim()) detail::throw_completed_twice();
    state_->value.emplace(std::move(value));
    if constexpr (kMayHoldTensors<T>) {
      if (detail::readiness_maker.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
        TensorList tensors;
        tensors.add(*state_->value);
        return state_->complete_with(tensors);
      }
    }
    state_->complete(std::nullopt);
  }

  void set_value() const
    requires std::is_void_v<T>
  {
    set_value({});
  }

  void set_error(Error error) const {
    if (!state_->claim()) detail::throw_completed_twice();
    state_->complete(std::move(error));
  }

  // Completes with what `produce()` returns or throws; a returned future is waited for.
  template <class F>
  void set_from(F&& produce) const {
    using Result = std::remove_cvref_t<std::invoke_result_t<F&>>;
    std::optional<detail::Stored<Result>> result;
    try {
      if constexpr (std::is_void_v<Result>) {
        produce();
        result.emplace();
      } else {
        result.emplace(produce());
      }
    } catch (...) {
      return set_error(Error::current());
    }
    if constexpr (std::is_same_v<Result, Future<T>>) {
      result->on_done([self = *this](const Future<T>& inner) {
        const Error* failure = inner.error();
        failure != nullptr ? self.set_error(*failure) : self.set_value(*inner.state_->value);
      });
    } else {
      set_value(std::move(*result));
    }
  }

 private:
  std::shared_ptr<detail::FutureState<T>> state_;
};

template <class T>
Future<T> ready_future(T value) {
  const Promise<T> promise;
  promise.set_value(std::move(value));
  return promise.future();
}

Future<> ready_future();

template <class T = void>
Future<T> failed_future(Error error) {
  const Promise<T> promise;
  promise.set_error(std::move(error));
  return promise.future();
}

// Completes when all of `futures` have, whether they failed or not. It never fails itself.
template <class T>
Future<> when_all(const std::vector<Future<T>>& futures) {
  const Promise<> all;
  const auto left = std::make_shared<std::atomic<std::size_t>>(futures.size());
  if (futures.empty()) all.set_value();
  for (const Future<T>& future : futures) {
    future.on_done([all, left](const Future<T>&) {
      if (left->fetch_sub(1) == 1) all.set_value();
    });
  }
  return all.future();
}

}  // namespace tensorhold
