#include "services/checkpoint/recovery.h"

#include <algorithm>
#include <deque>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "services/journal/entry_codec.h"
#include "services/partition/stored_version.h"

namespace tensorhold {
namespace {

// What an owner has held within its limit, it must load again, though its objects may have grown into the
// room for requests, and may take a little more for being built in another order.
std::shared_ptr<MemoryBudget> budget_for(const Manifest& manifest) {
  if (!MemoryBudget::current()) return nullptr;
  const std::uint64_t limit = MemoryBudget::current()->limit();
  std::uint64_t enough = manifest.heading.memory_limit;
  if (enough == 0) {  // as in format 1
    for (const StoredObject& stored : manifest.objects) enough += stored.record.memory_bytes;
  }
  return enough <= limit ? MemoryBudget::stretched() : MemoryBudget::stretched(limit);
}

Error unloadable(const DataDirectory& directory, std::uint64_t number, const Error& error) {
  const char* const advice =
      error.code() != Code::kUnavailable
          ? ""
          : ". That may pass, so start again; if it lasts, move that folder away, and the one before is used";
  return {error.code(), fmt::format("cannot restore checkpoint {} in '{}': {}{}", number,
                                    printable(directory.path()), error.what(), advice)};
}

class StoredRun final : public Recovery {
 public:
  StoredRun(HostPtr host, PartitionId id, DataDirectory& directory, Journal::Config journal, LogSink log,
            Partition::Listener listener)
      : host_(std::move(host)),
        directory_(directory),
        config_(std::move(journal)),
        log_(std::move(log)),
        partition_(std::make_unique<Partition>(host_, id, std::move(listener))) {
    load_newest_whole();
    const Time start = host_->now();
    replay();
    replay_time_ = host_->now() - start;
    doubt_ = find_doubt();
  }

  const std::string& doubt() const override { return doubt_; }
  std::uint64_t last_entry() const override { return partition_->last_entry(); }

  Recovered begin(const std::string& doubt) override {
    partition_->set_journal(std::make_unique<Journal>(config_, partition_->last_entry(), end_));
    doubt.empty() ? go_on() : start_new_history(doubt);
    partition_->journal()->begin_run(partition_->last_entry(), !doubt.empty());
    if (stop_) directory_.retire_clean_stop(*stop_);
    return {std::move(partition_), replay_time_};
  }

 private:
  // Calls `use(folder)`, and gives false if that finds damage.
  template <class F>
  bool try_checkpoint(std::uint64_t number, F use) {
    try {
      directory_.with(number, use);
      return true;
    } catch (const Error& error) {
      if (!is_damage(error)) throw unloadable(directory_, number, error);
      if (damage_.empty()) damage_ = error.what();
      log_(LogLevel::kError, fmt::format("passing over checkpoint {}: {}", number, error.what()));
      return false;
    }
  }

  void load_newest_whole() {
    for (const KeptCheckpoint& entry : std::vector(directory_.entries())) {
      if (entry.is_received) continue;
      try_checkpoint(entry.number, [&](const Folder& folder) {
        folder.manifest().heading.names.empty() ? load_whole(folder) : partial_.push_front(entry.number);
      });
      if (whole_) return;
    }
    if (stop_ && damage_.empty()) damage_ = "the checkpoint of the last stop is missing";
    if (damage_.empty() && !partial_.empty()) damage_ = "those that are left have only some of its objects";
    if (damage_.empty() && directory_.had_checkpoints()) damage_ = "its checkpoints are missing";
    if (damage_.empty()) return;
    throw conflict(
        "'{}' has no sound checkpoint left, so this owner will not start: {}. Put a copy back, or give an "
        "empty --data-dir to start with nothing",
        printable(directory_.path()), damage_);
  }

  void load_whole(const Folder& folder) {
    const Manifest& manifest = folder.manifest();
    const Heading& heading = manifest.heading;
    const std::optional<CleanStop> mark = stop_ ? stop_ : directory_.read_clean_stop(folder.path());
    const bool is_legacy_stop = mark && mark->checkpoint == heading.id;
    Moment moment = manifest.moment;
    if (is_legacy_stop) moment.lineage = mark->lineage;
    const BudgetScope room(budget_for(manifest));
    std::vector<Loaded> objects;
    objects.reserve(manifest.objects.size());
    for (const StoredObject& stored : manifest.objects)
      objects.push_back(load_stored(host_, folder, stored, moment.time, heading.cut != 0 || is_legacy_stop,
                                    Loader::Past::kSame));
    partition_->restore(moment, heading.entry);
    for (Loaded& object : objects) {
      if (object.table && heading.cut != 0) object.table->track_changes_since(heading.cut, moment.time);
      partition_->restore(std::move(object));
    }
    whole_ = heading;
  }

  // What the owner has held within its limit, it must hold again, though that may have been a little beyond.
  void replay() {
    const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
    const BudgetScope room(budget ? MemoryBudget::stretched(budget->limit() + budget->limit() / 2) : nullptr);
    SegmentReader reader(*config_.disk, config_.directory + "/" + kJournalFolder, partition_->last_entry());
    while (const std::optional<SegmentReader::Entry> stored = reader.next()) {
      if (stored->history != partition_->lineage().history) return;
      histories_.insert(stored->history);
      std::optional<Entry> entry;
      try {
        partition_->follow(entry.emplace(read_entry(reader, *stored)));
      } catch (const Error& error) {
        if (entry || !is_damage(error)) {
          throw Error(is_damage(error) ? Code::kConflict : error.code(),
                      fmt::format("cannot replay entry {} in '{}': {}", stored->number,
                                  printable(directory_.path()), error.what()));
        }
        return log_(LogLevel::kError,
                    fmt::format("the journal's entry {} is damaged: {}", stored->number, error.what()));
      }
      end_ = reader.end();
      ++replayed_;
    }
  }

  // Why a client may have been told of more than there is, or "".
  std::string find_doubt() const {
    try {
      if (const auto progress = JournalProgress::read(*config_.disk, config_.directory))
        return progress->doubt(partition_->last_entry());
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      return error.what();
    }
    if (stop_ && stop_->checkpoint == whole_.value().id) return "";
    if (stop_) log_(LogLevel::kError, "the checkpoint of the last stop is missing");
    return directory_.was_used() || whole_ ? "the last run did not stop cleanly" : "";
  }

  Duration downtime() const { return host_->now() - partition_->last_time(); }

  void go_on() {
    Lineage lineage = partition_->lineage();
    if (lineage.history == 0)
      lineage = {host_->incarnation, "an empty state, since its data directory was new"};
    partition_->commit(change::Begin{lineage, false, downtime()});
    if (!directory_.was_used()) return;
    log_(LogLevel::kInfo,
         fmt::format("restored {} objects, with {} entries of the journal, and nothing is lost",
                     object_count(), replayed_));
  }

  void start_new_history(const std::string& doubt) {
    const std::string base =
        whole_ ? "its checkpoint of " + utc_time(whole_->time) : "an empty state, since it had no checkpoint";
    const std::string start =
        replayed_ > 0 ? fmt::format("entry {} of its journal", partition_->last_entry()) : base;
    const HistoryId before = partition_->lineage().history;
    const std::uint64_t last = partition_->last_entry();
    partition_->commit(
        change::Begin{{host_->incarnation, start, host_->clock->date(), true}, true, downtime()});
    for (const std::uint64_t number : partial_) {
      try_checkpoint(number, [&](const Folder& folder) {
        const HistoryId its = folder.manifest().moment.lineage.history;
        const bool is_newer =
            its == before ? folder.manifest().heading.entry > last : !histories_.contains(its);
        if (replayed_ == 0 || is_newer) take_objects_of(folder);
      });
    }
    log_(LogLevel::kWarning, fmt::format("rolled back to {}, with {} objects: {}", start, object_count(),
                                         damage_.empty() ? doubt : "a newer checkpoint is damaged"));
  }

  void take_objects_of(const Folder& folder) {
    const BudgetScope room(MemoryBudget::stretched());
    folder.verify();
    for (const StoredObject& stored : folder.manifest().objects) {
      Loaded loaded = load_stored(host_, folder, stored, host_->now(), stored.record.order.has_value());
      Record& record = loaded.record;
      const ObjectKey key = record.id;
      const bool takes_name = !record.is_publication || record.committed;
      record.rolled_back = partition_->lineage().rolled_back;
      if (record.order) record.order->staged.clear();
      for (std::size_t owner = 0; record.committed && owner < record.committed->size(); ++owner) {
        if (owner != partition_->id()) (*record.committed)[owner] = ShardStore::kUnvouched;
      }
      for (const std::uint64_t generation : partition_->shards().generations_of(key.name)) {
        if (const ShardPtr old = partition_->shards().find({key.name, generation});
            old && takes_name && generation != key.generation)
          partition_->commit(*old, change::RemoveShard());
      }
      record.is_publication ? publish(std::move(loaded)) : install(key, std::move(loaded));
    }
  }

  void publish(Loaded loaded) {
    const StoredVersion stored = StoredVersion::from(std::move(loaded), partition_->id());
    partition_->commit_parts(stored.key, stored.put, partition_->attach(stored.put.parts));
    if (const std::optional<change::Publish> comeback = stored.comeback())
      partition_->commit(Cause{.is_asked = false}, ObjectKey{stored.key.name}, *comeback);
  }

  void install(const ObjectKey& key, Loaded loaded) {
    HostedShard& shard = *partition_->shards().find_or_add(key);
    partition_->commit_install({.is_asked = false}, shard, partition_->attach(std::move(loaded)), true,
                               false);
    if (shard.order) shard.order->is_checked = false;
  }

  std::size_t object_count() const {
    const auto is_published = [](const auto& named) {
      return std::holds_alternative<Directory::Published>(named.second.state);
    };
    return partition_->shards().entries().size() +
           static_cast<std::size_t>(std::ranges::count_if(partition_->directory().entries(), is_published));
  }

  const HostPtr host_;
  DataDirectory& directory_;
  const Journal::Config config_;
  const LogSink log_;
  std::unique_ptr<Partition> partition_;
  const std::optional<CleanStop> stop_ = directory_.read_clean_stop(directory_.path());
  std::optional<Heading> whole_;
  std::deque<std::uint64_t> partial_;  // checkpoints that are newer than that, the oldest first
  std::string damage_;                 // the first that was found
  std::set<HistoryId> histories_;      // that the journal has gone through
  std::optional<SegmentReader::End> end_;
  std::uint64_t replayed_ = 0;
  Duration replay_time_{};
  std::string doubt_;
};

}  // namespace

Recovered start_afresh(const HostPtr& host, PartitionId id, Partition::Listener listener) {
  auto partition = std::make_unique<Partition>(host, id, std::move(listener));
  partition->commit(change::Begin{
      {host->incarnation, "an empty state, since it has no --data-dir"}, false, host->now() - Time()});
  return {std::move(partition)};
}

std::unique_ptr<Recovery> Recovery::load(const HostPtr& host, PartitionId id, DataDirectory& directory,
                                         Journal::Config journal, const LogSink& log,
                                         Partition::Listener listener) {
  return std::make_unique<StoredRun>(host, id, directory, std::move(journal), log, std::move(listener));
}

}  // namespace tensorhold
