// Futures and promises. Both are cheap handles that any thread may copy and use.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tensorhold/context.h"
#include "tensorhold/error.h"
#include "tensorhold/find_tensors.h"
#include "tensorhold/recycling.h"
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

class FutureCore;

// What completes a future, if a thread that waits for the future can do that work itself.
class Completer {
 public:
  virtual ~Completer() = default;

  // May return before `future` is complete, and does within milliseconds.
  virtual void lend_thread(FutureCore& future) = 0;
};

// The part of a future that does not depend on its value's type. It takes no lock.
class FutureCore : public std::enable_shared_from_this<FutureCore> {
 public:
  FutureCore();
  FutureCore(const FutureCore&) = delete;
  FutureCore& operator=(const FutureCore&) = delete;
  ~FutureCore();

  bool done() const { return continuations_.load() == this; }
  bool wait_for(Duration limit);

  // Calls `callback(the shared_ptr to this)` once the future is complete.
  template <class F>
  void add_callback(F callback) {
    add(std::make_unique<ContinuationWith<F>>(std::move(callback)));
  }

  // Before any thread can wait for the future.
  void set_completer(std::weak_ptr<Completer> completer) { completer_ = std::move(completer); }

  // The first caller gets true, and must then call complete().
  bool claim() { return !claimed_.exchange(true, std::memory_order_acq_rel); }
  void complete(std::optional<Error> failure);
  void complete_with(const TensorList& tensors);

  // A new future has one promise.
  void add_promise() { promises_.fetch_add(1, std::memory_order_relaxed); }
  void drop_promise();

  const Error* error() const { return done() && error_ ? &*error_ : nullptr; }
  const Readiness* readiness() const { return done() ? readiness_.get() : nullptr; }
  void mark_seen();
  bool seen() const { return seen_.load(std::memory_order_relaxed); }

 private:
  struct Continuation : Recycled {
    virtual ~Continuation() = default;
    virtual void run(const std::shared_ptr<FutureCore>& future) = 0;

    Continuation* next = nullptr;
    CallContext context;
  };
  template <class F>
  struct ContinuationWith final : Continuation {
    explicit ContinuationWith(F given) : callback(std::move(given)) {}
    void run(const std::shared_ptr<FutureCore>& future) override { callback(future); }

    F callback;
  };

  void require_same_process() const;
  bool sleep_until_done(Duration limit);
  void add(std::unique_ptr<Continuation> continuation);
  void call(Continuation& continuation, const std::shared_ptr<FutureCore>& self) const;

  std::atomic<void*> continuations_ =
      nullptr;  // a list, the latest first; `this` once the future is complete
  std::weak_ptr<Completer> completer_;
  std::optional<Error> error_;
  std::unique_ptr<const Readiness> readiness_;
  std::uint32_t forks_;  // tells a child process that nothing will ever complete this future there
  std::atomic<std::uint32_t> sleepers_ = 0;  // a futex
  std::atomic<int> promises_ = 1;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> seen_ = false;
};

template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

template <class T>
struct FutureState : FutureCore {
  FutureState() {}  // NOLINT(modernize-use-equals-default): that would fill it with zeros first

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
// (or at once, if it is complete). That is often one that other requests need, where waiting throws. It may
// also be any thread that waits for a request of the same client, so hold no lock that a callback takes
// while you wait.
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
  Promise() : state_(std::allocate_shared<detail::FutureState<T>>(detail::Recycling<char>())) {}
  Promise(const Promise& other) : state_(other.state_) { state_->add_promise(); }
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Promise() {
    if (state_ && !state_->done()) state_->drop_promise();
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
template <class T, class Allocator = std::allocator<Future<T>>>
Future<> when_all(const std::vector<Future<T>, Allocator>& futures) {
  const Promise<> all;
  const auto left = std::allocate_shared<std::atomic<std::size_t>>(detail::Recycling<char>(), futures.size());
  if (futures.empty()) all.set_value();
  for (const Future<T>& future : futures) {
    future.on_done([all, left](const Future<T>&) {
      if (left->fetch_sub(1) == 1) all.set_value();
    });
  }
  return all.future();
}

}  // namespace tensorhold
