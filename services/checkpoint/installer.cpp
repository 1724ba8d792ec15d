#include "services/checkpoint/installer.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

Future<> Installer::install(Loaded loaded, bool keeps_round) {
  const Record& record = loaded.record;
  if (record.is_publication) {
    publish_(record, std::move(loaded.tensors));
    co_return;
  }
  const std::shared_ptr<ShardStore::Entry> entry = parts_.find_or_add(record.id);
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  const auto found = parts_.entries().find(record.id);
  if (found == parts_.entries().end() || found->second != entry) {
    throw conflict("'{}' was dropped meanwhile", printable(record.id.name));
  }
  // Requests that wait in the line have checked its kind already.
  if (entry->ready() && (entry->spec().table.has_value() != record.spec.table.has_value() ||
                         entry->spec().consistency.index() != record.spec.consistency.index())) {
    throw conflict("this generation of '{}' is another kind of object here", printable(record.id.name));
  }

  keeps_round = keeps_round && entry->rounds && entry->part->version() == record.version;
  if (keeps_round) loaded.part->take_sums(*entry->part);
  std::swap(entry->part, loaded.part);
  std::swap(entry->shard, loaded.shard);
  host_->workers->post([old_part = std::move(loaded.part), old_shard = std::move(loaded.shard)] {});
  entry->creator = record.creator;
  entry->used = host_->now();
  entry->in_use |= record.in_use;
  entry->home_history = record.home_history;
  entry->rolled_back = record.rolled_back;
  entry->from_disk = true;
  if (entry->shard) {
    entry->table_spec = record.spec;
    tables_.on_installed(*entry->shard);
  } else if (!keeps_round) {
    sets_.on_installed(record.id, *entry, record.round);
  }
  if (!record.committed) co_return;
  directory_.restore(record.id.name, {Directory::Committed{*record.committed},
                                      record.id.generation,
                                      record.creator,
                                      {},
                                      record.spec.table.has_value()});
}

void Installer::keep_only(const ObjectKey& id) {
  for (const std::uint64_t generation : parts_.survey(id.name)) {
    if (generation == id.generation) continue;
    parts_.remove({id.name, generation});
    sets_.on_removed({id.name, generation});
  }
}

}  // namespace tensorhold
