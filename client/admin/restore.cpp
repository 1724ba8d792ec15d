// From a folder to a cluster, which may have other members than the one that was backed up.
#include "client/admin/page_dealer.h"
#include "client/admin/republishing.h"
#include "client/admin/restore_plan.h"
#include "client/catalog/named.h"
#include "client/scatter.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "rref/value/packing.h"
#include "storage/backup_folder.h"
#include "tensorhold/backup.h"

namespace tensorhold {
namespace {

// One object on its way to its new owners.
class Delivery {
 public:
  Delivery(Holder& holder, Placement placed) : holder_(holder), placed_(std::move(placed)) {}

  // Changes nothing. Throws if an owner lacks the object's GPU.
  void try_out() {
    if (record_.spec.device.is_host()) return;
    record_.id.generation = random_id();
    send_records();
    settle();
  }

  // Gives the answers to the last requests.
  Scatter send(std::uint64_t generation, HistoryId home_history, const BytesDone& done) {
    record_.id.generation = generation;
    record_.home_history = home_history;
    const PageDealer dealer(record_.spec, holder_.map());
    send_records();
    for (const auto& [folder, stored] : placed_.stored->parts) {
      for (const PageFile& file : stored->pages) {
        const PageDealer::Dealt dealt = dealer.deal(folder->read(file));
        settle();  // the page before has travelled while this one was read
        for (const auto& [partition, share] : dealt) {
          Packed packed = pack(to_value(share), holder_);
          send_to(partition, {.page = std::move(packed.nodes)}, std::move(packed.payload));
        }
        done(file.bytes);
      }
    }
    settle();
    for (const PartitionId partition : partitions()) send_to(partition, {.last = true});
    return settle();
  }

 private:
  void send_to(PartitionId partition, op::Load load, Payload payload = {}) {
    sent_.send(holder_, partition,
               {std::move(load), holder_.requester().deadline({}), {}, std::move(payload)});
  }

  std::vector<PartitionId> partitions() const {
    return partitions_of(record_.id.name, record_.spec, holder_.map());
  }

  void send_records() {
    for (const PartitionId partition : partitions())
      send_to(partition, {.record = to_json(placed_.record_for(partition))});
  }

  Scatter settle() {
    sent_.finished().get();
    sent_.check(holder_.map());
    return std::exchange(sent_, {});
  }

  Holder& holder_;
  Placement placed_;
  Record& record_ = placed_.record;
  Scatter sent_;
};

// Damage is no mistake in the caller's arguments.
template <class F>
auto before_any_change(F read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(error.code() == Code::kInvalidArgument ? Code::kConflict : error.code(),
                fmt::format("{}. Nothing was restored", error.what()));
  }
}

void drop_if_there(const Client& client, const std::string& name) {
  try {
    client.drop(name);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
}

// See Note [One winner]: openers wait for the claim, which lapses if this process dies.
void restore(const Client& client, const Placement& object, bool replace, const BytesDone& done) {
  Holder& holder = *state_of(client)->holder;
  Requester& requester = holder.requester();
  const std::string& name = object.record.id.name;
  Delivery delivery(holder, object);
  for (;;) {
    if (replace) drop_if_there(client, name);
    if (object.record.is_publication) return republish(client, *object.stored, false, done);
    const op::Open open{name, true, object.record.spec.table.has_value()};
    const Response claim =
        holder.router()
            .submit(holder.map().partitions().home_of(name), {open, requester.deadline({})})
            .response.get();
    if (const auto* generation = std::get_if<result::Number>(&claim.result)) {
      const Future<Shards> strays = list_shards(holder, name, requester.deadline({}));
      strays.get();
      const Scatter loaded = delivery.send(*generation, claim.history, done);
      commit(holder, {name, *generation}, loaded, requester.deadline({})).get();
      tidy(holder, name, strays.get()).get();
      return;
    }
    if (!replace) throw conflict("'{}' was created meanwhile; give --replace to restore it", printable(name));
  }
}

}  // namespace

std::vector<CopiedObject> restore_backup(const std::string& address, const std::string& folder,
                                         const RestoreOptions& options) {
  const std::shared_ptr<Disk> disk = system_disk();
  const std::vector<Folder> backup =
      before_any_change([&] { return open_backup(*disk, expand_home(folder)); });
  const std::map<std::string, Gathered> objects = gather(backup);

  // What this client makes bears its name, which is how a second run knows it.
  ClientOptions restorer = options.client;
  restorer.name = fmt::format("restore of backup {:016x}", backup.front().manifest().heading.id);
  const Client client = connect(address, restorer);
  std::map<std::string, std::string> results;
  std::vector<std::string> taken;
  const std::vector<ObjectInfo> in_cluster = client.objects();
  std::set<std::string> published;
  for (const ObjectInfo& present : in_cluster) {
    if (present.kind == "publication") published.insert(present.name);
    const auto wanted = objects.find(present.name);
    const bool stays = present.state == "ready" || present.state == "incomplete";
    if (!stays || wanted == objects.end() || !wanted->second.whole) continue;
    if (!options.may_replace && present.creator == restorer.name && present.state == "ready") {
      const Record& record = wanted->second.record;
      const bool republished = record.is_publication && std::cmp_not_equal(present.version, record.version);
      results[present.name] = present.used || republished ? "used since restored" : "already restored";
    } else {
      taken.push_back(present.name);
    }
  }
  if (!taken.empty() && !(options.may_replace && options.may_replace(taken))) {
    throw conflict(
        "the cluster has {} already; remove what is in the way, or give --replace. Nothing was restored",
        quoted_list(taken));
  }

  std::uint64_t total = 0;
  for (const auto& [name, object] : objects) {
    if (!object.whole) results[name] = "incomplete";
    if (!results.contains(name)) total += object.bytes();
  }
  const auto counting = [&options, total](const char* doing) {
    return BytesDone([&options, total, doing, done = std::uint64_t{0}](std::uint64_t more) mutable {
      if (options.progress) options.progress(doing, done += more, total);
    });
  };
  std::ranges::sort(taken);
  const std::map<std::string, Placement> placements = before_any_change([&] {
    Holder& holder = *state_of(client)->holder;
    RestorePlan plan(holder.map(), !taken.empty());
    for (const ObjectInfo& present : in_cluster) {
      if (!std::ranges::binary_search(taken, present.name)) plan.keep(present);
    }
    const BytesDone checked = counting("checking");
    std::map<std::string, Placement> placed;
    for (const auto& [name, object] : objects) {
      if (!results.contains(name)) Delivery(holder, placed[name] = plan.add(object, checked)).try_out();
    }
    plan.require_room(client);
    return placed;
  });

  const BytesDone sent = counting("restoring");
  std::vector<CopiedObject> copied;
  for (const auto& [name, object] : objects) {
    const auto [result, is_due] = results.emplace(name, "restored");
    const bool is_swapped = object.record.is_publication && published.contains(name);
    try {
      if (is_due && is_swapped) republish(client, object, true, sent);
      if (is_due && !is_swapped) restore(client, placements.at(name), options.may_replace != nullptr, sent);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot restore '{}': {} ({}a second run goes on from there)",
                                            printable(name), error.what(),
                                            std::ranges::count(taken, name) > 0 && !is_swapped
                                                ? "what had that name may be dropped already; "
                                                : ""));
    }
    copied.push_back({name, object.record.kind(), object.bytes(), result->second});
  }
  try {
    client.checkpoint({.timeout = std::chrono::hours(1)});
  } catch (const Error& error) {
    const bool is_in_memory = error.code() == Code::kConflict;
    if (!is_in_memory)
      throw Error(error.code(), fmt::format("all is restored, but is not on disk: {}", error.what()));
  }
  return copied;
}

}  // namespace tensorhold
