// The checkpoints that clients ask for: taking them, moving and removing their tags, and returning to one.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "services/checkpoint/checkpoints.h"
#include "storage/footprint.h"

namespace tensorhold {
namespace {

// Objects are replaced one at a time, each after its replacement has been loaded beside it.
void require_room_to_restore(const Manifest& manifest, const ShardStore& shards) {
  std::uint64_t growth = 0;
  std::uint64_t most_replaced = 0;
  for (const StoredObject& stored : manifest.objects) {
    if (!stored.record.spec.device.is_host()) continue;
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

Future<std::uint64_t> Checkpoints::create(const op::Checkpoint& request) {
  const auto has_tag = [](const Entry& entry) { return !entry.heading.tag.empty(); };
  const auto has_this_tag = [&request](const Entry& entry) { return entry.heading.tag == request.tag; };
  const std::size_t limit = std::ranges::any_of(entries_, has_this_tag) ? 2 * kMaxTagged : kMaxTagged;
  if (!request.tag.empty() && std::cmp_greater_equal(std::ranges::count_if(entries_, has_tag), limit)) {
    throw resource_exhausted("{} tagged checkpoints are the limit; remove some", kMaxTagged);
  }
  Heading heading{.id = request.id, .tag = request.tag, .cause = "request", .names = request.names};
  for (const std::string& name : heading.names) check_name("a name", name);
  std::ranges::sort(heading.names);
  const auto has_more = [&](const Entry& old) {
    return has_this_tag(old) && !Entry{.heading = heading}.covers(old);
  };
  if (!request.tag.empty() && std::ranges::any_of(entries_, has_more)) {
    throw conflict(
        "the checkpoint '{}' has more objects than these, or others; give another tag, or remove that one "
        "first",
        printable(request.tag));
  }
  // An owner does not start from some of its objects alone.
  if (!heading.names.empty() && !has_whole()) {
    const Future<std::uint64_t> whole = take_whole();
    co_await on(host_->loop, whole);
  }
  const Future<std::uint64_t> taken = take(std::move(heading));
  co_return co_await on(host_->loop, taken);
}

// The new one would remove the last with its tag. To refuse here keeps that one on all the owners.
std::optional<Error> Checkpoints::objection_to(const Heading& written) const {
  for (const Entry& old : entries_) {
    if (written.tag.empty() || old.heading.tag != written.tag) continue;
    const std::vector<std::string> spoilt = spoilt_since(old, written);
    if (spoilt.empty()) continue;
    return conflict(
        "there is now NaN or Inf in {}, and none in the checkpoint '{}', which keeps its tag; restore it, "
        "remove it, or give another tag",
        quoted_list(spoilt), printable(written.tag));
  }
  return std::nullopt;
}

std::uint64_t Checkpoints::number_of(const op::Checkpoint& request) const {
  for (const Entry& entry : entries_) {
    if (entry.heading.tag == request.tag && entry.heading.id == request.id) return entry.number;
  }
  throw not_found("this checkpoint has been removed or replaced meanwhile");
}

Future<std::uint64_t> Checkpoints::remove_tagged(const op::Checkpoint& request) {
  // Of two that were made at once, the later one stays.
  const std::uint64_t first_kept =
      request.action == op::Checkpoint::Action::kSupersede ? number_of(request) : ~std::uint64_t{0};
  std::vector<std::uint64_t> doomed;
  bool leaves_some = false;
  bool leaves_whole = false;
  for (const Entry& entry : entries_) {
    if (entry.heading.tag == request.tag && entry.number < first_kept) {
      doomed.push_back(entry.number);
    } else {
      leaves_some = true;
      leaves_whole |= entry.is_sound_and_whole();
    }
  }
  // The owner would not start from what is left. The tag goes even if this fails, as it may have filled the
  // disk.
  if (!doomed.empty() && leaves_some && !leaves_whole) {
    const Future<> saved = completion_of(take_whole());
    co_await on(host_->loop, saved);
  }
  const Future<> removed = on_disk([doomed](DataDirectory& directory) {
    for (const std::uint64_t number : doomed) directory.remove(number);
  });
  co_await on(host_->loop, removed);
  co_return doomed.size();
}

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
  require_room_to_restore(manifest, partition_.shards());

  WireValue parts = {node::Container{node::Container::Kind::kList, manifest.objects.size()}};
  for (const auto& [record, pages] : manifest.objects) {
    require_served(record.spec.device, host_->gpus);
    const std::int64_t needed =
        record.committed ? std::ssize(partitions_of(record.id.name, record.spec, host_->map)) : 0;
    parts.insert(parts.end(), {node::Container{node::Container::Kind::kTuple, 3}, record.id.name,
                               static_cast<std::int64_t>(record.id.generation), needed});
  }
  co_return Answer{std::move(parts)};
}

Future<> Checkpoints::restore(const op::Checkpoint& request) {
  if (request.names.size() != request.generations.size())
    throw invalid_argument("each name needs a generation");
  std::set<ObjectKey> wanted;
  for (std::size_t i = 0; i < request.names.size(); ++i)
    wanted.insert({request.names[i], request.generations[i]});
  const auto opened = on_disk([number = number_of(request)](DataDirectory& directory) {
    return directory.with(number,
                          [](const Folder& folder) { return std::make_shared<const Folder>(folder); });
  });
  const std::shared_ptr<const Folder> folder = co_await on(host_->loop, opened);
  require_room_to_restore(folder->manifest(), partition_.shards());

  try {
    for (const StoredObject& stored : folder->manifest().objects) {
      if (!wanted.contains(stored.record.id)) continue;
      const Future<Loaded> loading = on_disk([host = host_, folder, &stored](DataDirectory&) {
        const BudgetScope granted(
            MemoryBudget::stretched());  // or it could fail with half the objects replaced
        return load_stored(host, *folder, stored, false);
      });
      const Future<> over = completion_of(loading);
      co_await on(host_->loop, over);
      loading.get();
      Loaded loaded = std::move(*state_of(loading)->value);
      loaded.record.rolled_back = unix_seconds();
      const Future<> installed = installer_.install(std::move(loaded));
      co_await on(host_->loop, installed);
      const Future<> alone = installer_.keep_only(stored.record.id);
      co_await on(host_->loop, alone);
    }
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}; some objects may be restored, so try again", error.what()))
        .at("", Outcome::kUnknown);
  }
  // A later generation may have a shard here, where the restored one has none.
  for (const ObjectKey& id : wanted) {
    if (host_->map.partitions().home_of(id.name) == partition_.id()) continue;
    const Future<> alone = installer_.keep_only(id);
    co_await on(host_->loop, alone);
  }
  // Without a checkpoint now, a crash would bring back the state from before the restore.
  try {
    const Future<std::uint64_t> saved = take_whole();
    co_await on(host_->loop, saved);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("the objects are restored, but a crash would undo that: {}", error.what()))
        .at("", Outcome::kRan);
  }
}

}  // namespace tensorhold
