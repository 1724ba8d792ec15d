#include "services/membership/joining.h"

#include "core/fail.h"
#include "core/text.h"
#include "services/membership/placement.h"

namespace tensorhold {
namespace {

using enum Listing::State;

class Application {
 public:
  Application(const Joining& joining, const Applicant& applicant, const Stores* stores)
      : joining_(joining), applicant_(applicant), name_(applicant.owner.name), stores_(stores) {
    if (stores == nullptr) return;
    try {
      if (const std::optional<std::string> text = stores->read_map()) seen_ = parse_layout(*text);
      static_seat_ = stores->static_seat();
    } catch (const Error& error) {
      throw conflict("cannot use the data directory '{}': {}", printable(stores->path()), error.what());
    }
    joined_.stores = stores->list();
    if (static_seat_) joined_.stores.insert({static_seat_->member, Stores::kAdopted});
  }

  Joined run() && {
    MapStore& store = *joining_.store;
    for (MapStore::Text found = store.read(); !found || *found != joined_.text;) {
      if (!found && seen_) throw lost_map(store, nullptr, *seen_);
      joined_.layout = found ? checked(*found) : founded();
      enter(joined_.layout);
      joined_.text = to_json(joined_.layout);
      found = store.compare_and_swap(found, joined_.text);
    }
    if (stores_ != nullptr) stores_->write_map(joined_.text);
    if (static_seat_) stores_->adopt(static_seat_->member);
    return std::move(joined_);
  }

 private:
  Layout founded() const {
    Layout layout{.cluster = applicant_.random_id() | 1,
                  .copies = static_cast<std::size_t>(joining_.copies),
                  .min_copies = static_cast<std::size_t>(joining_.min_copies),
                  .is_durable = stores_ != nullptr};
    if (static_seat_) {
      layout.seats = static_seat_->members;
      for (MemberIndex member = 0; member < layout.seats.size(); ++member) {
        layout.owners.push_back({.name = layout.seats[member], .is_down = true});
        layout.chains.push_back({.copies = {{member, Stores::kAdopted, kRestarted}}, .wanted = {member}});
      }
      return layout;
    }
    for (PartitionId partition = 0; std::cmp_less(partition, joining_.partitions); ++partition) {
      layout.seats.push_back(name_of_partition(partition));
      layout.chains.push_back({.copies = {{0, applicant_.random_id(), kUnborn}}});
    }
    return layout;
  }

  Layout checked(const std::string& text) const {
    const MapStore& store = *joining_.store;
    Layout layout;
    try {
      layout = parse_layout(text);
    } catch (const Error& error) {
      throw conflict("{} is no map of a cluster: {}", store.describe(), error.what());
    }
    if (seen_ && seen_->cluster != layout.cluster) {
      throw conflict(
          "the data directory '{}' is another cluster's than the one in {}; check --cluster and --data-dir",
          printable(stores_->path()), store.describe());
    }
    if (seen_ && seen_->version > layout.version) throw lost_map(store, &layout, *seen_);
    if (layout.is_durable != (stores_ != nullptr)) {
      throw conflict("the owners of this cluster {}, so this one must too",
                     layout.is_durable ? "have data directories" : "run with --in-memory");
    }
    return layout;
  }

  MemberIndex find_place(Layout& layout) const {
    const auto has_name = [this](const Layout::Owner& owner) {
      return owner.name == name_ && !owner.has_left;
    };
    const auto found = std::ranges::find_if(layout.owners, has_name);
    const auto self = static_cast<MemberIndex>(found - layout.owners.begin());
    if (found == layout.owners.end()) {
      layout.owners.emplace_back();
    } else if (!found->address.empty() && found->incarnation != applicant_.owner.incarnation &&
               applicant_.is_running(layout.cluster, {name_, found->address})) {
      throw conflict("the name '{}' is taken, by the owner that runs at {}; give another --name", name_,
                     found->address);
    }
    return self;
  }

  // Or the folders would be removed, as copies that this owner no longer has.
  void require_own_directory(const Layout& layout) const {
    if (static_seat_) {
      const Listing* const listed = static_seat_->members == layout.seats
                                        ? layout.chains[static_seat_->member].find(joined_.self)
                                        : nullptr;
      if (listed != nullptr && listed->copy == Stores::kAdopted) return;
      throw conflict(
          "the data directory '{}' is that of {} in a static cluster, and this cluster has no such member; "
          "check --name, and give a new --cluster to the owners of the static one",
          printable(stores_->path()), static_seat_->describe());
    }
    for (const StoreId& store : joined_.stores) {
      const auto is_anothers = [&](const Listing& listed) {
        return listed.copy == store.copy && listed.owner != joined_.self;
      };
      if (store.partition >= layout.chains.size()) continue;
      const Chain& chain = layout.chains[store.partition];
      for (const auto* listings : {&chain.copies, &chain.former}) {
        const auto other = std::ranges::find_if(*listings, is_anothers);
        if (other == listings->end()) continue;
        throw conflict("the data directory '{}' is that of {}; check --name and --data-dir",
                       printable(stores_->path()), layout.owners[other->owner].name);
      }
    }
    if (seen_ || joined_.stores.empty()) return;
    throw conflict(
        "the data directory '{}' has copies and no {}, so it may be another cluster's; put that file back, "
        "or give a new directory",
        printable(stores_->path()), kMapFile);
  }

  void enter(Layout& layout) {
    const MemberIndex self = joined_.self = find_place(layout);
    require_own_directory(layout);
    Layout::Owner& owner = layout.owners[self];
    const Layout::Owner before = std::exchange(owner, applicant_.owner);
    owner.is_draining = before.is_draining;
    owner.is_forced = before.is_forced;
    for (PartitionId partition = 0; partition < layout.chains.size(); ++partition) {
      std::erase_if(layout.chains[partition].former, [&](const Listing& old) {
        return old.owner == self && !joined_.stores.contains({partition, old.copy});
      });
      for (Listing& listed : layout.chains[partition].copies) {
        if (listed.owner != self || listed.state == kAccepted || listed.state == kUnborn) continue;
        listed.state = joined_.stores.contains({partition, listed.copy}) ? kRestarted : kMissing;
      }
    }
    // At once, so that it knows which copies to wait for before it is ready.
    std::vector<MemberIndex> usable;
    for (MemberIndex other = 0; other < layout.owners.size(); ++other) {
      const bool is_wanted =
          std::ranges::any_of(layout.chains, [other](const Chain& chain) { return chain.wants(other); });
      if (!layout.owners[other].is_draining && (layout.owners[other].is_up() || is_wanted))
        usable.push_back(other);
    }
    place(layout, usable);
    ++layout.version;
  }

  const Joining& joining_;
  const Applicant& applicant_;
  const std::string& name_;
  const Stores* stores_;
  std::optional<Layout> seen_;
  std::optional<Seat> static_seat_;
  Joined joined_;
};

}  // namespace

Joined join(const Joining& joining, const Applicant& applicant, const Stores* stores) {
  return Application(joining, applicant, stores).run();
}

Error lost_map(const MapStore& store, const Layout* found, const Layout& seen) {
  const std::string has = found == nullptr ? "no map"
                          : found->cluster != seen.cluster
                              ? "another cluster's map"
                              : fmt::format("version {} of the map", found->version);
  return conflict(
      "{} has {}, and this owner has seen version {}. Check --cluster; if etcd was wiped or restored from an "
      "old snapshot, put back the newest {} that any owner has",
      store.describe(), has, seen.version, kMapFile);
}

}  // namespace tensorhold
