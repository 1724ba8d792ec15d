// When a partition takes checkpoints by itself, and how it makes way for cuts across the cluster.
#include <algorithm>

#include "client/admin/cut.h"
#include "core/fail.h"
#include "services/checkpoint/checkpoints.h"
#include "services/partition/waiters.h"

namespace tensorhold {
namespace {

constexpr std::uint64_t kLeastJournalBytes = std::uint64_t{512} << 20;
constexpr Duration kJournalLookPeriod = std::chrono::seconds(1);
constexpr Duration kPauseAfterJournalFailure = std::chrono::seconds(10);

// The least size is for all of an owner's journals together, taking two copies of each partition.
std::uint64_t journals_per_owner(const ClusterMap& map) {
  return map.is_replicated() ? std::max<std::size_t>(2 * map.partitions().size() / map.running().size(), 1)
                             : 1;
}

}  // namespace

// Partition 0 has all take their periodic checkpoints at one moment. One that hears nothing goes alone.
Duration Checkpoints::period_alone() const {
  const Duration period = config_.period;
  if (host_->map.partitions().size() == 1 || period > kForever / 2) return period;
  return period + period / 2;
}

Time Checkpoints::next_on_schedule() const {
  if (stopping_) return kNever;
  return std::max(std::min({next_joint_, next_alone_, next_journal_look_}), quiet_until_);
}

void Checkpoints::on_schedule(Time now) {
  if (now >= next_joint_) {
    next_joint_ = kNever;
    take_jointly();
  } else if (now >= next_alone_) {
    next_alone_ = kNever;
    take_unasked("periodic");
  } else {
    next_journal_look_ = has_outgrown_journal() ? kNever : now + kJournalLookPeriod;
    if (next_journal_look_ == kNever) take_unasked("journal");
  }
}

// A checkpoint also frees a journal that has filled its disk, or could not be synced.
bool Checkpoints::has_outgrown_journal() {
  const Journal& journal = *partition_.journal();
  if (journal.is_in_trouble()) return has_changed();
  const std::uint64_t grown = journal.bytes_appended() - journal_mark_;
  return grown >= kLeastJournalBytes / journals_per_owner(host_->map) && grown > 2 * partition_.bytes();
}

void Checkpoints::note_unchanged() { stats_.last_success = unchanged_at_ = host_->clock->date(); }

Future<> Checkpoints::take_unasked(const char* cause) {
  const bool is_periodic = std::string_view(cause) == "periodic";
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const bool is_due = !stopping_ && (is_periodic ? has_changed() : has_outgrown_journal());
  const Future<std::uint64_t> taken = is_due ? take_alone(cause) : ready_future<std::uint64_t>(0);
  const Future<> over = completion_of(taken);
  co_await on(host_->loop, over);
  if (!is_due && !has_changed()) note_unchanged();
  if (is_periodic) {
    next_alone_ = after(host_->now(), period_alone());
  } else {
    next_journal_look_ =
        host_->now() + (taken.error() != nullptr ? kPauseAfterJournalFailure : kJournalLookPeriod);
  }
}

// It waits for an owner that is down. One whose checkpoint fails logs that itself.
void Checkpoints::take_jointly() {
  const ContextScope nobodys({.observed = false});
  const Future<> over = completion_of(checkpoint_partitions(peers_->holder, {.periodic = true}, kNever));
  when_done_on(host_->loop, over,
               [this](const Future<>&) { next_joint_ = after(host_->now(), config_.period); });
}

// --- Cuts across the cluster ---

Future<Answer> Checkpoints::serve(IncomingPtr incoming, const op::Hold& request) {
  switch (request.action) {
    case op::Hold::Action::kAsk:
      return survey(std::move(incoming), request.for_checkpoint);
    case op::Hold::Action::kHold:
      if (!ready_.done()) throw stale("this head has started since the survey");
      if (request.for_checkpoint && is_writing_) throw stale("a checkpoint is being written");
      return peers_->cuts.hold(std::move(incoming), request.id);
    case op::Hold::Action::kLevel:
      return peers_->cuts.level(request);
    case op::Hold::Action::kRelease:
      break;
  }
  peers_->cuts.release(request.id);
  return ready_future(Answer());
}

Future<Answer> Checkpoints::survey(IncomingPtr incoming, bool for_checkpoint) {
  if (for_checkpoint && !enabled()) throw in_memory();
  const Future<> earlier = partition_.scheduler().caught_up(incoming->client->lease);
  co_await on(host_->loop, earlier);
  const Future<> free = when_all<void>({ready_, for_checkpoint ? queue_.last() : ready_future()});
  const Future<> news = park(host_->loop, incoming, first_of(free, incoming->when_abandoned()));
  co_await on(host_->loop, news);
  result::Numbers numbers = {has_changed() ? 1U : 0U};
  if (!for_checkpoint) co_return Answer{std::move(numbers)};

  if (has_changed()) {
    quiet_until_ = host_->now() + Cuts::kLongestHold;
  } else {
    note_unchanged();
  }
  for (const Entry& entry : entries_) {
    if (entry.is_cut() || (entry.is_sound_and_whole() && entry.heading.cause != "stop"))
      numbers.push_back(entry.heading.id);
  }
  co_return Answer{std::move(numbers)};
}

}  // namespace tensorhold
