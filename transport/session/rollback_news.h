// An owner's rollback, from when a client learns of it until one of the client's callers has seen it.
//
// Note [News]
// The news fails a request, and nobody may ever look at that request's future. So each telling has a flag,
// which every copy of its error shares. Looking at a failed future raises the flag, and passing the error on
// to another future lowers it again. When no copy of the error is left, the flag can never be raised.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "tensorhold/error.h"
#include "transport/session/pending.h"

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

// Notices that one owner has lost something, and picks the requests that tell the program. A client that has
// used the owner's objects is told of every loss. Any other is told before it uses one that is still marked.
class RollbackWatch {
 public:
  // If `raises`, a rollback fails requests until a caller has seen it. Otherwise it is an effect to warn of.
  RollbackWatch(std::string owner, bool raises) : owner_(std::move(owner)), raises_(raises) {}

  void rename(std::string owner) { owner_ = std::move(owner); }

  HistoryId history() const { return history_; }
  void on_history(const History& history, Incarnation incarnation, SessionEffects& out);
  void on_entry(std::uint64_t entry) { entry_ = std::max(entry_, entry); }

  // Throws if the request is not to be sent: for the news, or because its session may be among what was lost.
  void before_sending(Pending& pending, SessionEffects& out);

  // The news, if a request that has run, or one that is lost with its lease, is to fail with it.
  std::optional<Error> after_success(const Pending& pending);
  std::optional<Error> news_for(const Pending& pending);

  // Call it with every error that the session gives a request.
  void on_failure(const Error& failure);

  // As RollbackNews::take_unseen().
  std::optional<Error> take_unseen() { return news_ ? news_->take_unseen() : std::nullopt; }

 private:
  void announce(const History& history, SessionEffects& out);
  bool is_marked(const Handling& handling) const;
  bool runs_despite_news(const Pending& pending) const;

  std::string owner_;
  const bool raises_;
  HistoryId history_ = 0;
  Incarnation incarnation_ = 0;
  std::uint64_t entry_ = 0;  // the highest that a reply of this history has had
  std::uint64_t losses_ = 0;
  std::optional<History> untold_;  // the owner's, until this client has had the news of it
  bool used_state_ = false;        // a client that has touched nothing of a checkpoint's has lost nothing
  std::optional<RollbackNews> news_;
};

}  // namespace tensorhold
