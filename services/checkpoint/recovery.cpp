#include "services/checkpoint/recovery.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "services/partition/shard_store.h"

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

// The objects of one checkpoint whose names no newer one has settled.
std::vector<Loaded> load_all(const HostPtr& host, const Folder& folder, const std::set<std::string>& settled,
                             bool clean) {
  const BudgetScope room(budget_for(folder.manifest()));
  std::vector<Loaded> objects;
  for (const StoredObject& stored : folder.manifest().objects) {
    if (!settled.contains(stored.record.id.name)) objects.push_back(load_stored(host, folder, stored, clean));
  }
  return objects;
}

Error unloadable(const DataDirectory& directory, std::uint64_t number, const Error& error) {
  const char* const advice =
      error.code() != Code::kUnavailable
          ? ""
          : ". That may pass, so start again; if it lasts, move that folder away, and the one before is used";
  return {error.code(), fmt::format("cannot restore checkpoint {} in '{}': {}{}", number,
                                    printable(directory.path()), error.what(), advice)};
}

}  // namespace

Recovered start_afresh(const Host& host) {
  return {.history = {host.incarnation, "an empty state, since it has no --data-dir"}};
}

Recovered recover(const HostPtr& host, DataDirectory& directory, const LogSink& log) {
  std::optional<CleanStop> stop = directory.read_clean_stop();
  Recovered recovered;
  std::set<std::string> settled;
  std::optional<Heading> whole;
  bool has_some = false;
  std::string damage;
  for (const KeptCheckpoint& entry : std::vector(directory.entries())) {
    Heading heading;  // the entry lacks it if an earlier read failed
    try {
      std::vector<Loaded> objects = directory.with(entry.number, [&](const Folder& folder) {
        heading = folder.manifest().heading;
        return load_all(host, folder, settled, stop && stop->checkpoint == heading.id);
      });
      std::ranges::move(objects, std::back_inserter(recovered.objects));
    } catch (const Error& error) {
      if (!is_damage(error)) throw unloadable(directory, entry.number, error);
      if (damage.empty()) damage = error.what();
      log(LogLevel::kError, fmt::format("passing over checkpoint {}: {}", entry.number, error.what()));
      continue;
    }
    has_some = true;
    settled.insert(heading.names.begin(), heading.names.end());
    if (!heading.names.empty()) continue;
    whole = std::move(heading);
    break;
  }

  const bool clean = whole && stop && stop->checkpoint == whole->id;
  if (stop && !clean && damage.empty()) {
    damage = "the checkpoint of the last stop is missing";
    log(LogLevel::kError, damage);
  }
  if (!whole && damage.empty() && has_some) damage = "those that are left have only some of its objects";
  if (!whole && damage.empty() && directory.had_checkpoints()) damage = "its checkpoints are missing";
  if (!whole && !damage.empty()) {
    throw conflict(
        "'{}' has no sound checkpoint left, so this owner will not start: {}. Put a copy back, without its "
        "clean-stop.json so that clients are told, or give an empty --data-dir to start with nothing",
        printable(directory.path()), damage);
  }

  const std::string start =
      whole ? "its checkpoint of " + utc_time(whole->time) : "an empty state, since it had no checkpoint";
  recovered.history = clean ? stop->history : History{host->incarnation, start};
  if (stop) recovered.farewells = std::move(stop->farewells);
  if (clean) {
    recovered.rolled_back = stop->rolled_back;
    log(LogLevel::kInfo, fmt::format("restored {} objects from the last stop", recovered.objects.size()));
  } else if (directory.was_used() || has_some) {
    recovered.rolled_back = unix_seconds();
    for (Loaded& object : recovered.objects) {
      Record& record = object.record;
      record.rolled_back = recovered.rolled_back;
      for (std::size_t owner = 0; record.committed && owner < record.committed->size(); ++owner) {
        if (owner != host->self) (*record.committed)[owner] = ShardStore::kUnvouched;
      }
    }
    log(LogLevel::kWarning,
        fmt::format("rolled back to {}, with {} objects: {}", start, recovered.objects.size(),
                    damage.empty() ? "the last run did not stop cleanly" : "a newer one is damaged"));
  }
  // Before anything is served: from then on, a crash must not pass for the clean stop.
  directory.remove_clean_stop();
  return recovered;
}

}  // namespace tensorhold
