#include "transport/session/rollback_news.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

bool RollbackNews::due(bool awaited) const {
  if (!told()) return true;
  const bool dropped = seen_.use_count() == 1;  // first, since the last holder may look just before it drops
  return !*seen_ && (dropped || (awaited && !awaited_));
}

Error RollbackNews::tell(bool awaited) {
  awaited_ = awaited;
  seen_ = std::make_shared<std::atomic<bool>>(false);
  Error::Details details = news_.details();
  details.seen = {seen_};
  return Error(std::move(details));
}

void RollbackNews::on_failure(const Error& failure) {
  if (failure_) return;
  Error::Details details = failure.details();
  details.seen.clear();
  failure_.emplace(std::move(details));
}

std::optional<Error> RollbackNews::take_unseen() {
  if (!told() || !due(true)) return std::nullopt;
  seen_ = std::make_shared<std::atomic<bool>>(true);
  return failure_;
}

void RollbackWatch::on_history(const History& history, Incarnation incarnation, SessionEffects& out) {
  const bool is_first = history_ == 0;
  const bool restarted = std::exchange(incarnation_, incarnation) != incarnation;
  const bool is_other = std::exchange(history_, history.id) != history.id;
  const bool has_lost = !is_first && (is_other || (restarted && history.entry < entry_));
  if (is_first || has_lost || untold_) untold_ = history;
  if (!has_lost) return;
  ++losses_;
  entry_ = 0;
  if (used_state_) announce(history, out);
}

bool RollbackWatch::is_marked(const Handling& handling) const {
  if (!untold_ || handling.rollback != Rollback::kBringsNews) return false;
  const std::vector<std::uint64_t>& marked = untold_->marked;
  if (untold_->marks_all || marked.empty()) return untold_->marks_all;
  return handling.subject.empty() || std::ranges::binary_search(marked, stable_hash(handling.subject));
}

void RollbackWatch::announce(const History& history, SessionEffects& out) {
  const std::string news = fmt::format("restarted, and went back to {}; what it applied since is lost",
                                       history.start.empty() ? "an earlier state" : printable(history.start));
  if (raises_) {
    news_.emplace(rolled_back("the owner {}. The next call to this owner goes ahead", news));
  } else {
    out.rollback = rolled_back("{} {}", owner_, news).at(owner_, Outcome::kNotRun);
  }
  untold_.reset();
}

std::optional<Error> RollbackWatch::news_for(const Pending& pending) {
  if (!news_ || !news_->due(pending.awaited) || pending.handling.rollback != Rollback::kBringsNews)
    return std::nullopt;
  return news_->tell(pending.awaited);
}

// A program that never looks at its pushes must not lose them all. So once the news has gone unseen, an
// asynchronous write runs first, and brings the news when it has run.
bool RollbackWatch::runs_despite_news(const Pending& pending) const {
  return news_ && news_->told() && !pending.awaited && pending.handling.is_write();
}

void RollbackWatch::before_sending(Pending& pending, SessionEffects& out) {
  if (std::exchange(pending.losses, losses_) != losses_ && pending.may_have_written()) {
    throw news_for(pending).value_or(owner_lost("the owner restarted"));
  }
  if (is_marked(pending.handling)) announce(History(*untold_), out);
  if (pending.handling.rollback == Rollback::kClearsNews) {
    news_.reset();
    untold_.reset();
  }
  if (const std::optional<Error> news = runs_despite_news(pending) ? std::nullopt : news_for(pending))
    throw *news;
  used_state_ |= pending.handling.uses_state();
}

std::optional<Error> RollbackWatch::after_success(const Pending& pending) {
  return runs_despite_news(pending) ? news_for(pending) : std::nullopt;
}

void RollbackWatch::on_failure(const Error& failure) {
  if (news_ && !failure.details().seen.empty()) news_->on_failure(failure);
}

}  // namespace tensorhold
