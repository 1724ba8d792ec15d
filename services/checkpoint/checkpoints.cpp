#include "services/checkpoint/checkpoints.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr Duration kLookPeriod = std::chrono::seconds(5);
constexpr Duration kLongestLook = std::chrono::seconds(1);

// Well above the time that a busy disk takes to sync a page.
constexpr Duration kPatienceWithDisks = std::chrono::seconds(8);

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
  if (const std::shared_ptr<Capture> capture = capture_.lock()) capture->on_tick(now);
  if (looked_ && now >= look_due_) std::exchange(looked_, std::nullopt)->set_value();
  if (now >= next_on_schedule()) on_schedule(now);
  if (now >= next_look_) {
    next_look_ = now + kLookPeriod;
    look();
  }
}

Time Checkpoints::next_tick() const {
  const std::shared_ptr<Capture> capture = capture_.lock();
  return std::min({next_on_schedule(), next_look_, looked_ ? look_due_ : kNever,
                   capture ? capture->next_tick() : kNever});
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

// From here on, all is for whoever has the permit.
Future<std::uint64_t> Checkpoints::take_alone(const char* cause) {
  return take({.id = host_->random_id(), .cause = cause}, {});
}

Future<std::uint64_t> Checkpoints::take(Heading heading, op::Cut cut) {
  const Time start = host_->now();
  heading.memory_limit = MemoryBudget::current() ? MemoryBudget::current()->limit() : 0;
  is_writing_ = true;
  const Future<Written> written = write_with_retries(heading, cut);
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

// The state matters more than older checkpoints, and more than a folder that someone removes meanwhile. Each
// try is a new cut, which under a hold only the caller can make.
Future<Checkpoints::Written> Checkpoints::write_with_retries(Heading heading, op::Cut cut) {
  for (bool lost_its_folder = false;; ++cut.attempt) {
    *found_disk_full_ = false;
    const Future<Written> written = write(heading, cut);
    const Future<> over = completion_of(written);
    co_await on(host_->loop, over);
    const Error* const failure = written.error();
    const bool is_full = failure != nullptr && *found_disk_full_;
    const bool is_gone =
        failure != nullptr && failure->code() == Code::kNotFound && !std::exchange(lost_its_folder, true);
    const bool is_stale = failure != nullptr && failure->code() == Code::kStale;
    if (!is_full && !is_gone && !is_stale) co_return written.get();

    const auto cleared = on_disk([is_full](DataDirectory& directory) {
      directory.look();
      directory.tidy();
      return is_full ? directory.give_way() : std::vector<std::uint64_t>();
    });
    const std::vector<std::uint64_t> removed = co_await on(host_->loop, cleared);
    review();
    if (is_full && removed.empty()) throw *failure;
    if (is_full) {
      log_(LogLevel::kWarning, fmt::format("the disk is full, so checkpoint {} has given way to a new one",
                                           fmt::join(removed, " and ")));
    }
    if (cut.hold != 0) throw stale("{}", failure->what());
  }
}

// The next page is made while the one before is written. Nothing is left running when this completes.
Future<Checkpoints::Written> Checkpoints::write(Heading heading, op::Cut cut) {
  const auto is_kept = [this](std::uint64_t base) {
    return std::ranges::any_of(
        entries_, [base](const Entry& entry) { return entry.heading.cut == base && entry.damage.empty(); });
  };
  heading.cut = host_->random_id();
  std::shared_ptr<Capture> capture;
  Moment moment;
  const auto take_cut = [&](const Scheduler::Turns& turns) {
    heading.time = unix_seconds();
    heading.entry = partition_.last_entry();
    heading.is_joint = cut.hold != 0 && std::ranges::any_of(turns, [](const auto& turn) {
                         return turn.first->set && turn.first->order;
                       });
    moment = partition_.moment();
    capture =
        std::make_shared<Capture>(partition_, turns,
                                  Capture::Config{heading.names, heading.cut, is_kept, false,
                                                  !heading.tag.empty(), kPatienceWithDisks, cut.attempt});
  };
  if (peers_) {
    const auto made = peers_->cuts.make(cut.hold, take_cut);
    heading.uneven = co_await on(host_->loop, made);
  } else {
    const Future<> made = partition_.scheduler().at_rest(partition_.shards(), take_cut);
    co_await on(host_->loop, made);
  }
  capture_ = capture;
  quiet_until_ = {};
  if (heading.names.empty() && heading.tag.empty()) journal_mark_ = partition_.journal()->bytes_appended();

  const Future<FolderWriter*> begun =
      on_disk([heading, moment](DataDirectory& directory) { return &directory.begin(heading, moment); });
  FolderWriter* const writer = co_await on(host_->loop, begun);
  for (Future<> writing = ready_future();;) {
    const Future<Capture::Item> next = capture->next();
    const Future<> both = when_all<void>({completion_of(next), writing});
    co_await on(host_->loop, both);
    writing.get();
    if (std::holds_alternative<std::monostate>(next.get())) break;
    if (stopping_ && (heading.cause == "periodic" || heading.cause == "journal")) {
      co_return Written{.refusal = already_closed("the last checkpoint takes its place")};
    }
    writing = on_disk([writer, item = std::move(*state_of(next)->value)](DataDirectory& directory) mutable {
      Capture::Item taken = std::move(item);  // lets go of the pins before anyone hears
      auto* const object = std::get_if<Capture::Object>(&taken);
      if (object == nullptr) return static_cast<void>(writer->add(std::get<Page>(taken)));
      writer->add(std::move(object->record));
      if (object->base != 0) directory.build_on(object->base, object->base_age);
    });
  }
  const Future<> sealed = on_disk([writer](DataDirectory&) { writer->seal(); });
  co_await on(host_->loop, sealed);
  Written written{.refusal = objection_to(writer->heading())};
  if (written.refusal) co_return written;
  const Future<Entry> committed = on_disk([](DataDirectory& directory) { return directory.commit(); });
  written.entry = co_await on(host_->loop, committed);
  co_return written;
}

}  // namespace tensorhold
