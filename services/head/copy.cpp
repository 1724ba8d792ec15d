#include "services/head/copy.h"

#include <algorithm>

namespace tensorhold {

namespace {

LogSink log_of(const Partition& partition, const LogSink& log) {
  if (!partition.host()->map.is_replicated()) return log;
  return [id = partition.id(), log](LogLevel level, std::string_view line) {
    log(level, fmt::format("partition {}: {}", id, line));
  };
}

}  // namespace

Quarters Quarters::of_its_own(const CopyMeans& means) {
  const auto scope = std::make_shared<TaskScope>();
  const auto host = std::make_shared<Host>(*means.host);
  host->incarnation = host->random_id();
  host->loop = scope->wrap(host->loop);
  host->workers = scope->wrap(host->workers);
  return {host, scope->wrap(means.checkpoints.disk_thread), scope->wrap(means.journal_thread), nullptr,
          scope};
}

Copy::Copy(const CopyMeans& means, Quarters quarters, Recovered recovered)
    : means_(means),
      quarters_(std::move(quarters)),
      recovered_(std::move(recovered)),
      syncer_(partition(), quarters_.journal_thread),
      checkpoints_(
          partition(),
          {quarters_.directory, quarters_.disk_thread, means.checkpoints.period, means.checkpoints.keep},
          syncer_, log_of(partition(), means.log)) {}

void Copy::lead(Backing* backing, std::uint64_t tenure, std::vector<std::uint64_t> tenures) {
  backing_ = backing;
  quarters_.host->history = partition().lineage().history;
  head_.emplace(
      partition(), checkpoints_, means_.references, means_.training,
      Head::Config{
          .log = means_.log,
          .may_create = means_.may_create,
          .memory = means_.memory,
          .settle = [this] { return settled(); },
          .share_tags = [backing] { return backing != nullptr ? backing->share_tags() : ready_future(); },
          .tenure = tenure,
          .tenures = std::move(tenures)});
}

Future<> Copy::settled(std::uint64_t parcels_before) {
  Future<> synced = syncer_.must_wait() ? syncer_.synced() : ready_future();
  if (backing_ == nullptr || !backing_->is_needed()) return synced;
  Future<> confirmed = backing_->confirmed(parcels_before);
  if (synced.done()) return confirmed;
  return synced.then(
      [confirmed](const Future<>& done) { return done.error() != nullptr ? done : confirmed; });
}

void Copy::on_tick(Time now) {
  if (head_) head_->on_tick(now);
  checkpoints_.on_tick(now);
  syncer_.on_tick(now);
}

Time Copy::next_tick() const {
  return std::min({head_ ? head_->next_tick() : kNever, checkpoints_.next_tick(), syncer_.next_tick()});
}

void Copy::halt() {
  is_halted_ = true;
  if (head_) head_->halt();
  checkpoints_.halt();
}

JournalStats Copy::journal_stats() const {
  constexpr std::array<std::string_view, 3> kModes = {"write", "sync", "off"};
  const Journal* const journal = recovered_.partition->journal();
  if (journal == nullptr) return {};
  return {kModes.at(static_cast<std::size_t>(journal->mode())),
          journal->bytes(),
          journal->bytes_appended(),
          syncer_.lag(quarters_.host->now()),
          recovered_.replay,
          journal->trouble()};
}

}  // namespace tensorhold
