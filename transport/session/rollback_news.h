// An owner's rollback, from when a client learns of it until one of the client's callers has seen it.
//
// Note [News]
// The news fails a request, and nobody may ever look at that request's future. So each telling has a flag,
// which every copy of its error shares. Looking at a failed future raises the flag, and passing the error on
// to another future lowers it again. When no copy of the error is left, the flag can never be raised.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "tensorhold/error.h"

namespace tensorhold {

// One thread at a time.
class RollbackNews {
 public:
  explicit RollbackNews(Error news) : news_(std::move(news)) {}

  // Whether a request is to bring it. `awaited` says that the request's caller is waiting for it. The news
  // is left to a future that the program still holds, unless a waiting caller can be told at once.
  bool due(bool awaited) const;

  // Whether a request has brought it already, seen or not.
  bool told() const { return seen_ != nullptr; }

  // The cause for a request to fail with.
  Error tell(bool awaited);

  // Notes what a request made of that cause.
  void on_failure(const Error& failure);

  // The first such failure, if the news is still due. It then counts as seen.
  std::optional<Error> take_unseen();

 private:
  Error news_;
  std::optional<Error> failure_;             // without the flag
  std::shared_ptr<std::atomic<bool>> seen_;  // of the latest telling
  bool awaited_ = false;
};

}  // namespace tensorhold
