// Returning to a checkpoint while the owner runs.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "services/checkpoint/checkpoints.h"
#include "storage/footprint.h"

namespace tensorhold {
namespace {

// Objects are replaced one at a time, each after its replacement has been loaded beside it.
void require_room_to_restore(const Manifest& manifest, const Partition& partition) {
  const ShardStore& shards = partition.shards();
  const PartStore& parts = partition.parts();
  std::uint64_t growth = 0;
  std::uint64_t most_replaced = 0;
  for (const StoredObject& stored : manifest.objects) {
    if (!stored.record.spec.device.is_host()) continue;
    if (parts.find(stored.record.id) != nullptr) continue;  // it has not changed
    const ShardPtr present = shards.find(stored.record.id);
    const std::uint64_t needed = stored.record.spec.table ? stored.record.memory_bytes
                                                          : footprint_of(stored.record, manifest.seat.member);
    std::uint64_t replaced = 0;
    if (present)
      replaced = stored.record.spec.table ? std::min(present->usage().total_bytes(), needed) : needed;
    growth += needed - replaced;
    most_replaced = std::max(most_replaced, replaced);
  }
  try {
    require_room_for_object(growth + most_replaced);
  } catch (const Error& lack) {
    throw resource_exhausted("{}. An object that is dropped first needs no room beside itself", lack.what());
  }
}

}  // namespace

Future<Answer> Checkpoints::check(const op::Checkpoint& request) {
  const Future<Manifest> verified = on_disk([number = number_of(request)](DataDirectory& directory) {
    try {
      return directory.with(number, [](const Folder& folder) {
        folder.verify();
        return folder.manifest();
      });
    } catch (const Error& error) {
      throw Error(is_damage(error) ? Code::kConflict : error.code(),
                  fmt::format("{}. Nothing was restored", error.what()));
    }
  });
  const Manifest manifest = co_await on(host_->loop, verified);
  require_room_to_restore(manifest, partition_);

  WireValue parts = {node::Container{node::Container::Kind::kList, manifest.objects.size()}};
  for (const auto& [record, pages] : manifest.objects) {
    require_served(record.spec.device, host_->gpus);
    const std::int64_t needed = record.committed ? static_cast<std::int64_t>(record.parts(host_->map)) : 0;
    parts.insert(parts.end(), {node::Container{node::Container::Kind::kTuple, 4}, record.id.name,
                               static_cast<std::int64_t>(record.id.generation), needed,
                               static_cast<std::int64_t>(record.spec.table ? 0 : record.position())});
  }
  co_return Answer{std::move(parts)};
}

Future<Answer> Checkpoints::find(const op::Checkpoint& request) {
  if (request.names.size() != 1 || request.generations.size() != 1)
    throw invalid_argument("it takes one object");
  return on_disk([generation = request.generations.front()](DataDirectory& directory) {
    result::Numbers found;
    for (const Entry& entry : std::vector(directory.entries())) {
      if (!entry.damage.empty()) continue;
      directory.with(entry.number, [&](const Folder& folder) {
        for (const auto& [record, pages] : folder.manifest().objects) {
          if (record.id.generation == generation)
            found.insert(found.end(), {entry.heading.id, record.position()});
        }
      });
    }
    return Answer{std::move(found)};
  });
}

// It takes the permit only to read. A set waits for the other owners, whose queues may be in another order.
Future<Answer> Checkpoints::restore(IncomingPtr incoming, const op::Checkpoint& request) {
  const bool is_asked = request.action == op::Checkpoint::Action::kRestore;
  if (!enabled()) throw in_memory();
  if (request.names.size() != request.generations.size())
    throw invalid_argument("each name needs a generation");
  std::set<ObjectKey> wanted;
  for (std::size_t i = 0; i < request.names.size(); ++i)
    wanted.insert({request.names[i], request.generations[i]});
  const Future<> earlier =
      is_asked ? partition_.scheduler().caught_up(incoming->client->lease) : ready_future();
  co_await on(host_->loop, earlier);

  std::optional<Permit> permit(queue_.join());
  co_await on(host_->loop, permit->ready());
  incoming->require_wanted(host_->now());
  const std::uint64_t number = number_of(request);
  const auto opened = on_disk([number](DataDirectory& directory) {
    return directory.with(number,
                          [](const Folder& folder) { return std::make_shared<const Folder>(folder); });
  });
  const std::shared_ptr<const Folder> folder = co_await on(host_->loop, opened);
  permit.reset();
  if (is_asked) require_room_to_restore(folder->manifest(), partition_);

  // All owners go by name.
  std::map<ObjectKey, const StoredObject*> objects;
  for (const StoredObject& stored : folder->manifest().objects) {
    if (wanted.contains(stored.record.id)) objects[stored.record.id] = &stored;
  }
  try {
    for (const auto& [id, stored] : objects) {
      const Future<Loaded> loading = load(number, folder, *stored);
      const Future<> over = completion_of(loading);
      co_await on(host_->loop, over);
      loading.get();
      const Future<> installed = peers_->installer.install(
          std::move(*state_of(loading)->value),
          is_asked ? Installer::Source::kStorage : Installer::Source::kGoingBack, incoming);
      co_await on(host_->loop, installed);
    }
    // A later generation may also have a shard here, where the restored one has none.
    for (const ObjectKey& id : is_asked ? wanted : std::set<ObjectKey>()) {
      const Future<> alone = peers_->installer.keep_only(id);
      co_await on(host_->loop, alone);
    }
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}; some objects may be restored, so try again", error.what()))
        .at("", Outcome::kUnknown);
  }
  if (!is_asked || partition_.is_journaled()) co_return Answer{result::Number()};

  try {
    const Permit again = queue_.join();
    co_await on(host_->loop, again.ready());
    const Future<std::uint64_t> saved = take_alone("request");
    co_await on(host_->loop, saved);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("the objects are restored, but a crash would undo that: {}", error.what()))
        .at("", Outcome::kRan);
  }
  co_return Answer{result::Number()};
}

Future<Loaded> Checkpoints::load(std::uint64_t number, std::shared_ptr<const Folder> folder,
                                 const StoredObject& stored) {
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<Loaded> loading = on_disk([host = host_, number, folder, &stored](DataDirectory& directory) {
    const BudgetScope granted(MemoryBudget::stretched());  // or it could fail with half the objects replaced
    try {
      return load_stored(host, *folder, stored, host->now(), false);
    } catch (const Error& error) {
      directory.note(number, error);
      throw;
    }
  });
  const Future<> over = completion_of(loading);
  co_await on(host_->loop, over);
  review();
  loading.get();
  Loaded loaded = std::move(*state_of(loading)->value);
  loaded.record.rolled_back = host_->clock->date();
  co_return loaded;
}

}  // namespace tensorhold
