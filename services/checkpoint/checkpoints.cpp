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

using Action = op::Checkpoint::Action;

constexpr const char* kPeriodic = "periodic";
constexpr const char* kStop = "stop";

constexpr Duration kLookPeriod = std::chrono::seconds(5);
constexpr Duration kLongestLook = std::chrono::seconds(1);

// Well above the time that a busy disk takes to sync a page.
constexpr Duration kPatienceWithDisks = std::chrono::seconds(8);

}  // namespace

Checkpoints::Checkpoints(Partition& partition, Config config, Installer& installer, LogSink log,
                         double rolled_back)
    : host_(partition.host()),
      partition_(partition),
      config_(std::move(config)),
      installer_(installer),
      log_(std::move(log)) {
  stats_.enabled = enabled();
  if (enabled() && config_.period != kForever) stats_.period_seconds = to_seconds(config_.period);
  stats_.rolled_back = rolled_back;
  if (!enabled()) return;
  next_periodic_ = after(host_->now(), config_.period);
  next_look_ = host_->now() + kLookPeriod;
  review();
  for (const Entry& entry : entries_) {
    if (!entry.is_unreadable()) continue;
    log_(LogLevel::kError,
         fmt::format("checkpoint {} may have had a tag, so it stays until its folder is removed: {}",
                     entry.number, entry.damage));
  }
}

// Under the permit, while the disk's thread is idle.
void Checkpoints::review() {
  entries_ = config_.directory->entries();
  const std::string before = std::exchange(trouble_, config_.directory->trouble());
  if (!trouble_.empty() && trouble_ != before) log_(LogLevel::kError, trouble_);
  stats_.error = failure_.empty() ? trouble_ : failure_;
  const auto newest = std::ranges::find_if(entries_, &Entry::is_sound_and_whole);
  stats_.last_success = newest != entries_.end() ? newest->heading.time : 0;
  stats_.last_bytes = newest != entries_.end() ? newest->bytes : 0;
  stats_.damaged = static_cast<std::uint64_t>(
      std::ranges::count_if(entries_, [](const Entry& entry) { return !entry.damage.empty(); }));
}

bool Checkpoints::has_whole() const { return std::ranges::any_of(entries_, &Entry::is_sound_and_whole); }

Future<Answer> Checkpoints::serve(IncomingPtr incoming, const op::Checkpoint& request) {
  if (!enabled()) throw conflict("this owner keeps everything in memory; start its psd with --data-dir");
  if (request.action != Action::kCreate || !request.tag.empty()) check_name("a tag", request.tag);
  const Future<> caught_up = partition_.scheduler().caught_up(incoming->client->lease);
  co_await on(host_->loop, caught_up);
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<> looked = look_now();
  co_await on(host_->loop, looked);
  incoming->require_wanted(host_->now());

  const auto number = [](const Future<std::uint64_t>& done) { return Answer{done.get()}; };
  const Future<Answer> answer = request.action == Action::kCreate  ? create(request).then(number)
                                : request.action == Action::kCheck ? check(request)
                                : request.action == Action::kRestore
                                    ? restore(request).then([](const Future<>& done) {
                                        done.get();
                                        return Answer{result::Number()};
                                      })
                                    : remove_tagged(request).then(number);
  const Future<> over = completion_of(answer);
  co_await on(host_->loop, over);
  review();
  co_return answer.get();
}

void Checkpoints::on_tick(Time now) {
  if (const std::shared_ptr<Capture> capture = capture_.lock()) capture->on_tick(now);
  if (looked_ && now >= look_due_) std::exchange(looked_, std::nullopt)->set_value();
  if (now >= next_periodic_) {
    next_periodic_ = kNever;
    take_periodic();
  }
  if (now >= next_look_) {
    next_look_ = now + kLookPeriod;
    look();
  }
}

Time Checkpoints::next_tick() const {
  const std::shared_ptr<Capture> capture = capture_.lock();
  return std::min(
      {next_periodic_, next_look_, looked_ ? look_due_ : kNever, capture ? capture->next_tick() : kNever});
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

Future<> Checkpoints::take_periodic() {
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<> over = completion_of(take({.id = host_->random_id(), .cause = kPeriodic}));
  co_await on(host_->loop, over);
  if (!stopping_) next_periodic_ = after(host_->now(), config_.period);
}

Future<> Checkpoints::stop(CleanStop mark) {
  stopping_ = true;
  next_periodic_ = kNever;
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  mark.checkpoint = host_->random_id();
  mark.rolled_back = stats_.rolled_back;
  const Future<std::uint64_t> taken = take({.id = mark.checkpoint, .cause = kStop});
  co_await on(host_->loop, taken);
  const Future<> marked = on_disk([mark](DataDirectory& directory) { directory.write_clean_stop(mark); });
  co_await on(host_->loop, marked);
}

Future<std::uint64_t> Checkpoints::take(Heading heading) {
  const Time start = host_->now();
  heading.time = unix_seconds();
  heading.memory_limit = MemoryBudget::current() ? MemoryBudget::current()->limit() : 0;
  const Future<Written> written = write_with_retries(heading);
  const Future<> over = completion_of(written);
  co_await on(host_->loop, over);

  const Error* const failure = written.error();
  const bool is_kept = failure == nullptr && !written.get().refusal;
  const Future<> tidied = on_disk([is_kept, keep = config_.keep](DataDirectory& directory) {
    directory.look();
    is_kept ? directory.prune(keep) : directory.tidy();
  });
  const Future<> tidying_over = completion_of(tidied);
  co_await on(host_->loop, tidying_over);
  if (const Error* error = tidied.error())
    log_(LogLevel::kError, fmt::format("cannot tidy up: {}", error->what()));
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
  co_return entry.bytes;
}

// The state matters more than older checkpoints, and more than a folder that someone removes meanwhile.
Future<Checkpoints::Written> Checkpoints::write_with_retries(Heading heading) {
  for (bool lost_its_folder = false;;) {
    *found_disk_full_ = false;
    const Future<Written> written = write(heading);
    const Future<> over = completion_of(written);
    co_await on(host_->loop, over);
    const Error* const failure = written.error();
    const bool is_full = failure != nullptr && *found_disk_full_;
    const bool is_gone =
        failure != nullptr && failure->code() == Code::kNotFound && !std::exchange(lost_its_folder, true);
    if (!is_full && !is_gone) co_return written.get();

    const auto cleared = on_disk([is_full](DataDirectory& directory) {
      directory.look();
      directory.tidy();
      return is_full ? directory.give_way() : std::vector<std::uint64_t>();
    });
    const std::vector<std::uint64_t> removed = co_await on(host_->loop, cleared);
    if (!is_full) continue;
    if (removed.empty()) throw *failure;
    log_(LogLevel::kWarning, fmt::format("the disk is full, so checkpoint {} has given way to a new one",
                                         fmt::join(removed, " and ")));
  }
}

// The next page is made while the one before is written. Nothing is left running when this completes.
Future<Checkpoints::Written> Checkpoints::write(Heading heading) {
  const Future<FolderWriter*> begun =
      on_disk([heading](DataDirectory& directory) { return &directory.begin(heading); });
  FolderWriter* const writer = co_await on(host_->loop, begun);
  const auto capture =
      std::make_shared<Capture>(partition_, heading.names, heading.cause == kStop, kPatienceWithDisks);
  capture_ = capture;
  for (Future<> writing = ready_future();;) {
    const Future<Capture::Item> next = capture->next();
    const Future<> both = when_all<void>({completion_of(next), writing});
    co_await on(host_->loop, both);
    writing.get();
    if (std::holds_alternative<std::monostate>(next.get())) break;
    if (stopping_ && heading.cause == kPeriodic) {
      co_return Written{.refusal = already_closed("the last checkpoint takes its place")};
    }
    writing = on_disk([writer, item = std::move(*state_of(next)->value)](DataDirectory&) mutable {
      Capture::Item taken = std::move(item);  // lets go of the pins before anyone hears
      if (auto* record = std::get_if<Record>(&taken)) return writer->add(std::move(*record));
      std::holds_alternative<Page>(taken) ? writer->add(std::get<Page>(taken)) : writer->retract();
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
