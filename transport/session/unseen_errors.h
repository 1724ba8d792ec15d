// Failures of asynchronous work that nobody may ever look at, kept for flush() and for the client's end.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tensorhold/future.h"

namespace tensorhold {

struct Failures {
  // For a person: the first few that differ, each on a line.
  std::string describe(const std::string& client) const;

  std::vector<Error> errors;  // in the order in which they came
  std::size_t more = 0;       // that there was no room for
};

// Thread-safe. The news of a rollback is not kept here, where it could be crowded out; see Note [News].
class UnseenErrors : public std::enable_shared_from_this<UnseenErrors> {
 public:
  static constexpr std::size_t kMaxKept = 4096;

  // Adds the future's error, should it fail.
  void watch(detail::FutureCore& future);

  // `error` counts as seen once `future` does.
  void add(Error error, std::shared_ptr<const detail::FutureCore> future);

  // Those that are unseen. All are forgotten.
  Failures take();

 private:
  struct Entry {
    Error error;
    std::shared_ptr<const detail::FutureCore> future;
  };

  std::mutex mutex_;  // guards the rest
  std::vector<Entry> entries_;
  std::size_t turned_away_ = 0;
};

}  // namespace tensorhold
