// Failures of asynchronous work that nobody may ever look at, kept for flush().
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tensorhold/future.h"

namespace tensorhold {

// Thread-safe.
class UnseenErrors : public std::enable_shared_from_this<UnseenErrors> {
 public:
  // Only the first is ever reported; the others wait in case somebody looks at that one.
  static constexpr std::size_t kMaxKept = 4096;

  // Gives `future` back.
  template <class T>
  Future<T> watch(Future<T> future) {
    future.on_done([self = shared_from_this()](const Future<T>& done) {
      if (const Error* error = done.state()->error()) self->add(*error, done.state());
    });
    return future;
  }

  // `error` counts as seen once `future` does.
  void add(Error error, std::shared_ptr<const detail::FutureCore> future);

  // The first that is unseen. All are forgotten.
  std::optional<Error> take();

  // The same, among those with the code.
  std::optional<Error> take(Code code);

 private:
  struct Entry {
    Error error;
    std::shared_ptr<const detail::FutureCore> future;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace tensorhold
