#include "services/checkpoint/checkpoints.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr Duration kLookPeriod = std::chrono::seconds(5);
constexpr Duration kLongestLook = std::chrono::seconds(1);

}  // namespace

Checkpoints::Checkpoints(Partition& partition, Config config, JournalSyncer& syncer, LogSink log)
    : host_(partition.host()),
      partition_(partition),
      config_(std::move(config)),
      syncer_(syncer),
      log_(std::move(log)) {
  stats_.enabled = enabled();
  if (enabled() && config_.period != kForever) stats_.period_seconds = to_seconds(config_.period);
  stats_.rolled_back = partition.lineage().rolled_back;
  if (!enabled()) return;
  next_alone_ = after(host_->now(), period_alone());
  if (partition.is_journaled()) next_journal_look_ = host_->now();
  next_look_ = host_->now() + kLookPeriod;
  review();
  for (const Entry& entry : entries_) {
    if (!entry.is_unreadable()) continue;
    log_(LogLevel::kError,
         fmt::format("checkpoint {} may have had a tag, so it stays until its folder is removed: {}",
                     entry.number, entry.damage));
  }
}

void Checkpoints::lead(Peers peers) {
  peers_.emplace(std::move(peers));
  if (enabled() && partition_.id() == 0 && host_->map.partitions().size() > 1)
    next_joint_ = after(host_->now(), config_.period);
}

// Under the permit, while the disk's thread is idle.
void Checkpoints::review() {
  entries_ = config_.directory->entries();
  const std::string before = std::exchange(trouble_, config_.directory->trouble());
  if (!trouble_.empty() && trouble_ != before) log_(LogLevel::kError, trouble_);
  stats_.error = failure_.empty() ? trouble_ : failure_;
  const auto newest = std::ranges::find_if(entries_, &Entry::is_sound_and_whole);
  stats_.last_success = newest != entries_.end() ? std::max(newest->heading.time, unchanged_at_) : 0;
  stats_.last_bytes = newest != entries_.end() ? newest->bytes : 0;
  const auto damaged = static_cast<std::uint64_t>(
      std::ranges::count_if(entries_, [](const Entry& entry) { return !entry.damage.empty(); }));
  if (std::exchange(stats_.damaged, damaged) < damaged && peers_) peers_->share_tags();
}

bool Checkpoints::has_whole() const { return std::ranges::any_of(entries_, &Entry::is_sound_and_whole); }

Error Checkpoints::in_memory() {
  return conflict("this owner keeps everything in memory; start its psd with --data-dir");
}

void Checkpoints::on_tick(Time now) {
  std::erase_if(captures_, [now](const std::weak_ptr<Capture>& weak) {
    const std::shared_ptr<Capture> capture = weak.lock();
    if (capture) capture->on_tick(now);
    return !capture;
  });
  if (looked_ && now >= look_due_) std::exchange(looked_, std::nullopt)->set_value();
  if (now >= next_on_schedule()) on_schedule(now);
  if (now >= next_look_) {
    next_look_ = now + kLookPeriod;
    look();
  }
}

Time Checkpoints::next_tick() const {
  Time next = std::min({next_on_schedule(), next_look_, looked_ ? look_due_ : kNever});
  for (const std::weak_ptr<Capture>& weak : captures_) {
    if (const std::shared_ptr<Capture> capture = weak.lock()) next = std::min(next, capture->next_tick());
  }
  return next;
}

// --- Watching the directory ---

Future<> Checkpoints::look() {
  if (looked_) return looked_->future();
  if (!enabled() || stopping_ || !queue_.last().done()) return ready_future();
  look_due_ = host_->now() + kLongestLook;
  Future<> looked = looked_.emplace().future();
  look_in_turn();
  return looked;
}

Future<> Checkpoints::look_in_turn() {
  const Permit permit = queue_.join();
  const Future<> looked = look_now();
  co_await on(host_->loop, looked);
  if (looked_) std::exchange(looked_, std::nullopt)->set_value();
}

Future<> Checkpoints::look_now() {
  const Future<> looked = on_disk([](DataDirectory& directory) { directory.look(); });
  co_await on(host_->loop, looked);
  review();
}

// --- Writing ---

// With a journal, a start needs no last checkpoint, so that is closed whatever happens.
Future<> Checkpoints::stop() {
  stopping_ = true;
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<std::uint64_t> taken = take_alone("stop");
  const Future<> over = completion_of(taken);
  co_await on(host_->loop, over);
  const Future<> closed = syncer_.close(partition_.last_entry());
  const Future<> all_over = completion_of(closed);
  co_await on(host_->loop, all_over);
  taken.get();
  closed.get();
}

Future<> Checkpoints::take_first() {
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<std::uint64_t> taken = take_alone("catch-up");
  co_await on(host_->loop, taken);
}

// A checkpoint that was ahead in the queue may have been cut later, and the newest must be the last.
Future<> Checkpoints::follow(const change::Cut& cut, const Scheduler::Turns& turns) {
  if (!enabled() || stopping_ || captures_.size() > 1) co_return;
  const Permit permit = queue_.join();
  const Heading heading{
      .id = cut.id, .cause = cut.cause, .is_joint = true, .common = cut.common, .uneven = cut.uneven};
  Captured captured = capture(heading, turns, 0, !permit.ready().done());
  co_await on(host_->loop, permit.ready());
  if (stopping_ || saved_entry_ > captured.heading.entry) co_return;
  const Future<std::uint64_t> taken =
      take({.id = host_->random_id(), .cause = heading.cause}, {}, std::move(captured));
  co_await on(host_->loop, taken);
  if (next_alone_ != kNever) next_alone_ = after(host_->now(), period_alone());
}

// From here on, all is for whoever has the permit.
Future<std::uint64_t> Checkpoints::take_alone(const char* cause) {
  return take({.id = host_->random_id(), .cause = cause}, {});
}

Future<std::uint64_t> Checkpoints::take(Heading heading, op::Cut cut, std::optional<Captured> captured) {
  const Time start = host_->now();
  is_writing_ = true;
  const Future<Written> written = write_with_retries(heading, cut, std::move(captured));
  const Future<> over = completion_of(written);
  co_await on(host_->loop, over);

  const Error* const failure = written.error();
  const bool is_kept = failure == nullptr && !written.get().refusal;
  const Future<> trimmed = is_kept ? trim_journal(written.get().entry.heading) : ready_future();
  co_await on(host_->loop, trimmed);
  const Future<> tidied = on_disk([is_kept, keep = config_.keep](DataDirectory& directory) {
    directory.look();
    is_kept ? directory.prune(keep) : directory.tidy();
  });
  const Future<> tidying_over = completion_of(tidied);
  co_await on(host_->loop, tidying_over);
  if (const Error* error = tidied.error())
    log_(LogLevel::kError, fmt::format("cannot tidy up: {}", error->what()));
  is_writing_ = false;
  if (failure != nullptr && failure->code() == Code::kStale) {
    review();
    throw *failure;
  }
  if (failure != nullptr) failure_ = failure->what();
  if (is_kept && heading.names.empty()) failure_.clear();
  review();

  if (failure != nullptr) {
    ++stats_.failures;
    const std::string message =
        fmt::format("the checkpoint failed, and the last sound one is kept: {}", failure_);
    log_(LogLevel::kError, message);
    throw Error(failure->code(), message);
  }
  const auto& [entry, refusal] = written.get();
  if (refusal) throw *refusal;
  stats_.last_seconds = to_seconds(host_->now() - start);
  log_(LogLevel::kInfo,
       fmt::format("checkpoint {} ({}): {} objects, {} in {}", entry.number,
                   heading.tag.empty() ? heading.cause : "tag '" + heading.tag + "'", entry.objects,
                   human_bytes(entry.bytes), human_duration(host_->now() - start)));
  if (!entry.heading.not_finite.empty()) {
    log_(LogLevel::kWarning, fmt::format("checkpoint {} has NaN or Inf in {}; the last one without is kept",
                                         entry.number, quoted_list(entry.heading.not_finite)));
  }
  if (!entry.heading.uneven.empty()) {
    log_(LogLevel::kWarning, fmt::format("checkpoint {} lacks a push of {} that other owners have",
                                         entry.number, quoted_list(entry.heading.uneven)));
  }
  co_return entry.bytes;
}

// A tagged checkpoint may be removed at any time, so the journal keeps what came before it.
Future<> Checkpoints::trim_journal(const Heading& heading) {
  if (!heading.names.empty() || !heading.tag.empty()) co_return;
  saved_entry_ = heading.entry;
  const Future<> trimmed = syncer_.trim(heading.entry);
  const Future<> over = completion_of(trimmed);
  co_await on(host_->loop, over);
  if (const Error* error = trimmed.error())
    log_(LogLevel::kError, fmt::format("cannot trim the journal: {}", error->what()));
}

}  // namespace tensorhold
