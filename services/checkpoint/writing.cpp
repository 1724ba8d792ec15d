// Capturing a partition's state, and writing it to a folder.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "services/checkpoint/checkpoints.h"

namespace tensorhold {
namespace {

// Well above the time that a busy disk takes to sync a page.
constexpr Duration kPatienceWithDisks = std::chrono::seconds(8);

}  // namespace

// The state matters more than older checkpoints, and more than a folder that someone removes meanwhile. Each
// try is a new cut, which under a hold only the caller can make.
Future<Checkpoints::Written> Checkpoints::write_with_retries(Heading heading, op::Cut cut,
                                                             std::optional<Captured> captured) {
  for (bool lost_its_folder = false;; ++cut.attempt) {
    *found_disk_full_ = false;
    const Future<Written> written =
        captured ? write(std::exchange(captured, std::nullopt).value()) : cut_and_write(heading, cut);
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

// Tagged ones reach the followers as files. See Note [Tags on copies].
Future<Checkpoints::Written> Checkpoints::cut_and_write(Heading heading, op::Cut cut) {
  Captured captured;
  const auto take_cut = [&](const Scheduler::Turns& turns) {
    heading.is_joint = cut.hold != 0;
    if (heading.is_joint) heading.uneven = peers_->cuts.uneven();
    if (heading.is_joint && heading.names.empty() && heading.tag.empty())
      partition_.commit(change::Cut{heading.id, heading.cause, heading.common, heading.uneven});
    captured = capture(std::move(heading), turns, cut.attempt, false);
  };
  const Future<> made = peers_ ? peers_->cuts.make(cut.hold, take_cut)
                               : partition_.scheduler().at_rest(partition_.shards(), take_cut);
  co_await on(host_->loop, made);
  const Future<Written> written = write(std::move(captured));
  co_return co_await on(host_->loop, written);
}

Checkpoints::Captured Checkpoints::capture(Heading heading, const Scheduler::Turns& turns,
                                           std::uint32_t attempt, bool is_queued) {
  const auto is_kept = [this](std::uint64_t base) {
    return std::ranges::any_of(
        entries_, [base](const Entry& entry) { return entry.heading.cut == base && entry.damage.empty(); });
  };
  const auto spans = [](const auto& turn) { return turn.first->set && turn.first->order; };
  heading.time = host_->clock->date();
  heading.memory_limit = MemoryBudget::current() ? MemoryBudget::current()->limit() : 0;
  heading.cut = host_->random_id();
  heading.entry = partition_.last_entry();
  heading.is_joint = heading.is_joint && std::ranges::any_of(turns, spans);
  Moment moment = partition_.moment();
  auto capture = std::make_shared<Capture>(partition_, turns,
                                           Capture::Config{.names = heading.names,
                                                           .cut = heading.cut,
                                                           .is_kept = is_kept,
                                                           .insists = !heading.tag.empty(),
                                                           .is_queued = is_queued,
                                                           .patience = kPatienceWithDisks,
                                                           .attempt = attempt});
  captures_.push_back(capture);
  quiet_until_ = {};
  if (heading.names.empty() && heading.tag.empty()) journal_mark_ = partition_.journal()->bytes_appended();
  return {std::move(heading), std::move(moment), std::move(capture)};
}

// The next page is made while the one before is written. Nothing is left running when this completes.
Future<Checkpoints::Written> Checkpoints::write(Captured captured) {
  const Heading& heading = captured.heading;
  const std::shared_ptr<Capture> capture = std::move(captured.capture);
  const Future<FolderWriter*> begun =
      on_disk([heading, moment = std::move(captured.moment)](DataDirectory& directory) {
        return &directory.begin(heading, moment);
      });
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
