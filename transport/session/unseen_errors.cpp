#include "transport/session/unseen_errors.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

std::string Failures::describe(const std::string& client) const {
  constexpr std::size_t kMostLines = 5;
  const std::size_t count = errors.size() + more;
  std::string text =
      fmt::format("{} asynchronous call{} of the client '{}' failed unseen; flush() raises {}:", count,
                  count == 1 ? "" : "s", printable(client), count == 1 ? "this" : "the first of these");
  std::set<std::string_view> shown;
  for (const Error& error : errors) {
    if (shown.size() == kMostLines) break;
    if (shown.insert(error.what()).second)
      text += fmt::format("\n  {}: {}", name_of(error.code()), error.what());
  }
  return text;
}

void UnseenErrors::watch(detail::FutureCore& future) {
  future.add_callback([self = shared_from_this()](const std::shared_ptr<detail::FutureCore>& done) {
    if (const Error* error = done->error()) self->add(*error, done);
  });
}

void UnseenErrors::add(Error error, std::shared_ptr<const detail::FutureCore> future) {
  if (future->seen() || !error.details().seen.empty()) return;
  const std::lock_guard lock(mutex_);
  if (entries_.size() == kMaxKept) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.future->seen(); });
  }
  if (entries_.size() < kMaxKept) {
    entries_.push_back({std::move(error), std::move(future)});
  } else {
    ++turned_away_;
  }
}

Failures UnseenErrors::take() {
  Failures unseen;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : std::exchange(entries_, {})) {
    if (!entry.future->seen()) unseen.errors.push_back(entry.error);
  }
  unseen.more = std::exchange(turned_away_, 0);
  return unseen;
}

}  // namespace tensorhold
