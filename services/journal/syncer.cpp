#include "services/journal/syncer.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {
namespace {

constexpr Duration kSyncPeriod = std::chrono::seconds(1);

}  // namespace

Future<> JournalSyncer::synced() { return waiting_[journal_->written()].future(); }

// A round of the loop ends with this, so the requests of one batch share a sync.
void JournalSyncer::on_tick(Time now) {
  if (journal_ == nullptr) return;
  // close() syncs the journal too. A sync that then stayed due would keep the loop from ever sleeping.
  if (!journal_->is_behind() && waiting_.empty()) {
    behind_since_ = due_ = kNever;
    return;
  }
  behind_since_ = std::min(behind_since_, now);
  due_ = std::min(due_, waiting_.empty() ? now + kSyncPeriod : now);
  if (now >= next_tick()) sync();
}

Time JournalSyncer::next_tick() const { return is_syncing_ ? kNever : due_; }

Future<> JournalSyncer::sync() {
  const Time start = host_->now();
  is_syncing_ = true;
  due_ = kNever;
  const Future<> synced = run_on(*thread_, [journal = journal_] { journal->sync(); });
  const Future<> over = completion_of(synced);
  co_await on(host_->loop, over);
  is_syncing_ = false;

  const Error* const failure = synced.error();
  if (!journal_->is_behind()) {
    behind_since_ = kNever;
  } else if (!journal_->is_in_trouble()) {
    behind_since_ = start;
  }
  while (!waiting_.empty() && (failure != nullptr || waiting_.begin()->first <= journal_->synced())) {
    const Promise<> waiter = std::move(waiting_.extract(waiting_.begin()).mapped());
    failure == nullptr
        ? waiter.set_value()
        : waiter.set_error(
              unavailable("the journal cannot be synced: {}", failure->what()).at("", Outcome::kUnknown));
  }
}

Future<> JournalSyncer::trim(std::uint64_t entry) {
  return run_on(*thread_, [journal = journal_, entry] { journal->trim(entry); });
}

Future<> JournalSyncer::close(std::uint64_t last) {
  return run_on(*thread_, [journal = journal_, last] { journal->close(last); });
}

}  // namespace tensorhold
