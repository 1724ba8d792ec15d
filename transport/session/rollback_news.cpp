#include "transport/session/rollback_news.h"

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

}  // namespace tensorhold
