// From a folder to a cluster, which may have other members than the one that was backed up.
#include "archive/backup_folder.h"
#include "archive/page_dealer.h"
#include "client/named.h"
#include "client/scatter.h"
#include "client/set_spec.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/packing.h"
#include "tensorhold/backup.h"

namespace tensorhold {
namespace {

// The least that the owners' memory will have to hold.
struct Demand {
  std::map<std::string, std::uint64_t> lasting;  // by owner
  std::uint64_t largest_page = 0;
};

// Rows can take several times their files' size. What they took before may include room that was unused, and
// so refuse a restore that would fit; that is the lesser evil only if a failure would lose something.
std::uint64_t expected_bytes(const Gathered& object, bool replaces) {
  std::uint64_t before = 0;
  for (const Gathered::Part& part : object.parts) before += part.stored->record.memory_bytes;
  return std::max(object.bytes(), replaces ? before : 0);
}

// One object on its way to its new owners.
class Delivery {
 public:
  Delivery(Holder& holder, const Gathered& object)
      : holder_(holder), object_(object), record_(object.record) {
    const ClusterMap& map = holder.map();
    if (record_.is_publication) {
      record_.spec = whole_at(map.home_of(record_.id.name), record_.spec.keys);
    } else if (!record_.spec.table) {
      place(record_.spec, record_.id.name, map);
    }
    check_spec(record_.spec, map);
    // Parts differ only if pushes went on during the backup.
    for (const Gathered::Part& part : object.parts) {
      record_.version = std::max(record_.version, part.stored->record.version);
    }
  }

  // Changes nothing. Throws if an owner lacks the object's GPU.
  void try_out(Demand& demand, bool replaces) {
    const ClusterMap& map = holder_.map();
    if (!record_.spec.device.is_host()) {
      record_.id.generation = random_id();
      send_to_all({.record = to_json(record_)});
      settle();
      return;
    }
    const std::vector<MemberIndex> owners = owners_of(record_.id.name, record_.spec, map);
    for (const MemberIndex owner : owners)
      demand.lasting[map.name_of(owner)] += expected_bytes(object_, replaces) / owners.size();
    for (const Gathered::Part& part : object_.parts) {
      for (const PageFile& file : part.stored->pages)
        demand.largest_page = std::max(demand.largest_page, file.bytes / owners.size());
    }
  }

  // Gives the answers to the last requests.
  Scatter send(std::uint64_t generation, HistoryId home_history, const BytesDone& done) {
    record_.id.generation = generation;
    record_.home_history = home_history;
    const PageDealer dealer(record_.spec, holder_.map());
    send_to_all({.record = to_json(record_)});
    for (const auto& [folder, stored] : object_.parts) {
      for (const PageFile& file : stored->pages) {
        const PageDealer::Dealt dealt = dealer.deal(folder->read(file));
        settle();  // the page before has travelled while this one was read
        for (const auto& [owner, share] : dealt) {
          Packed packed = pack(to_value(share), holder_);
          send_to(owner, {.page = std::move(packed.nodes)}, std::move(packed.payload));
        }
        done(file.bytes);
      }
    }
    settle();
    send_to_all({.last = true});
    return settle();
  }

 private:
  void send_to(MemberIndex owner, op::Load load, Payload payload = {}) {
    sent_.send(holder_, owner, {std::move(load), holder_.requester().deadline({}), {}, std::move(payload)});
  }

  void send_to_all(const op::Load& load) {
    for (const MemberIndex owner : owners_of(record_.id.name, record_.spec, holder_.map()))
      send_to(owner, load);
  }

  Scatter settle() {
    sent_.finished().get();
    sent_.check(holder_.map());
    return std::exchange(sent_, {});
  }

  Holder& holder_;
  const Gathered& object_;
  Record record_;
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

// Before anything is dropped to make way for what will not fit.
void require_room(const Client& client, const Demand& demand) {
  for (const auto& [owner, bytes] : demand.lasting) {
    const Value status = client.inspect(owner, "status").get();
    const auto limit = static_cast<std::uint64_t>(status.at("memory_limit_bytes").as<std::int64_t>());
    if (limit == 0 || (bytes <= limit - limit / 8 && bytes + demand.largest_page <= limit)) continue;
    throw resource_exhausted(
        "{} would hold about {}, which is too much for its --max-memory of {}; raise that, or add owners. "
        "Nothing was restored",
        owner, human_bytes(bytes), human_bytes(limit));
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
void restore(const Client& client, const Gathered& object, bool replace, const BytesDone& done) {
  Holder& holder = *client.state()->holder;
  Requester& requester = holder.requester();
  const std::string& name = object.record.id.name;
  Delivery delivery(holder, object);
  for (;;) {
    if (replace) drop_if_there(client, name);
    if (object.record.is_publication) {
      delivery.send(0, 0, done);
      return;
    }
    const op::Open open{name, true, object.record.spec.table.has_value()};
    const Response claim =
        requester.submit(holder.map().home_of(name), {open, requester.deadline({})}).response.get();
    if (const auto* generation = std::get_if<result::Number>(&claim.result)) {
      const Future<Parts> strays = survey(holder, name, requester.deadline({}));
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
  const std::vector<Folder> backup = before_any_change([&] { return open_backup(*disk, folder); });
  const std::map<std::string, Gathered> objects = gather(backup);

  // What this client makes bears its name, which is how a second run knows it.
  ClientOptions restorer = options.client;
  restorer.name = fmt::format("restore of backup {:016x}", backup.front().manifest().heading.id);
  const Client client = connect(address, restorer);
  std::map<std::string, std::string> results;
  std::vector<std::string> taken;
  const std::vector<ObjectInfo> in_cluster = client.objects();
  for (const ObjectInfo& present : in_cluster) {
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
  Demand demand;
  for (const ObjectInfo& present : in_cluster) {
    if (std::ranges::count(taken, present.name) > 0) continue;
    for (const std::string& owner : present.owners)
      demand.lasting[owner] += static_cast<std::uint64_t>(present.bytes) / present.owners.size();
  }
  for (const auto& [name, object] : objects) {
    if (!object.whole) results[name] = "incomplete";
    if (results.contains(name)) continue;
    before_any_change(
        [&, &wanted = object] { Delivery(*client.state()->holder, wanted).try_out(demand, !taken.empty()); });
    total += object.bytes();
  }
  require_room(client, demand);
  const auto counting = [&options, total](const char* doing) {
    return BytesDone([&options, total, doing, done = std::uint64_t{0}](std::uint64_t more) mutable {
      if (options.progress) options.progress(doing, done += more, total);
    });
  };
  const BytesDone checked = counting("checking");
  for (const auto& [name, object] : objects) {
    if (results.contains(name)) continue;
    for (const auto& [source, stored] : object.parts) {
      for (const PageFile& file : stored->pages) {
        before_any_change([&, from = source] { return from->read(file); });
        checked(file.bytes);
      }
    }
  }

  const BytesDone sent = counting("restoring");
  std::vector<CopiedObject> copied;
  for (const auto& [name, object] : objects) {
    const auto [result, is_due] = results.emplace(name, "restored");
    try {
      if (is_due) restore(client, object, options.may_replace != nullptr, sent);
    } catch (const Error& error) {
      throw Error(
          error.code(),
          fmt::format(
              "cannot restore '{}': {} ({}a second run goes on from there)", printable(name), error.what(),
              std::ranges::count(taken, name) > 0 ? "what had that name may be dropped already; " : ""));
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
