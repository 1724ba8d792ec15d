#include "rref/unseen_errors.h"

#include <algorithm>

namespace tensorhold {

void UnseenErrors::add(Error error, std::shared_ptr<const detail::FutureCore> future) {
  if (future->seen()) return;
  const std::lock_guard lock(mutex_);
  if (entries_.size() == kMaxKept) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.future->seen(); });
  }
  if (entries_.size() < kMaxKept) entries_.push_back({std::move(error), std::move(future)});
}

std::optional<Error> UnseenErrors::take() {
  const std::lock_guard lock(mutex_);
  const std::vector<Entry> entries = std::exchange(entries_, {});
  const auto first = std::ranges::find_if(entries, [](const Entry& entry) { return !entry.future->seen(); });
  return first != entries.end() ? std::optional(first->error) : std::nullopt;
}

std::optional<Error> UnseenErrors::take(Code code) {
  const std::lock_guard lock(mutex_);
  std::optional<Error> first;
  std::erase_if(entries_, [&](const Entry& entry) {
    if (entry.error.code() != code) return false;
    if (!first && !entry.future->seen()) first = entry.error;
    return true;
  });
  return first;
}

}  // namespace tensorhold
