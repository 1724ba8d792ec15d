// An owner's side of the reference protocol: who holds each of its objects.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>
#include <optional>

#include "protocol/incoming_request.h"
#include "rref/owner/call_sites.h"
#include "rref/owner/object_store.h"
#include "rref/owner/reclaim_log.h"

namespace tensorhold {

// Note [Watermark]
// A creator may pass a reference on before the owner has heard of the object, so a fork can overtake the
// create. It can also come after the object was freed. The two look alike, and need opposite answers: wait,
// or fail. An object is named by the request that makes it, and an origin's requests are admitted in order,
// so the last one admitted tells them apart, and nothing has to be remembered about the dead.
//
// An object lives while it has a fork. Events and time in, effects out: no socket, lock, thread or clock.
// A request that cannot be met throws, and changes nothing.
class ForkTable {
 public:
  // Stand-in leases for forks that no client holds. Real leases are random, and never have these values.
  static constexpr LeaseId kOwnForks = 0;
  static constexpr LeaseId kTickets = ~LeaseId{0};

  static constexpr std::size_t kMaxTickets = std::size_t{1} << 20;

  struct ForkKey {
    LeaseId lease = 0;
    ForkId id = 0;
  };

  // The lease and the call site of a fork. holder_of() and site_of() accept it only until the table changes.
  using Source = std::pair<LeaseId, CallSites::Id>;

  struct ForkInfo {
    Source source;
    const Object& object;
    Duration age;
    Duration idle;
  };

  struct Holdings {
    std::uint64_t forks = 0;
    std::uint64_t bytes = 0;
  };

  ForkTable(std::string owner, Incarnation incarnation, Time now);

  // --- Leases ---

  void on_lease_start(const ClientInfo& client);
  void on_lease_end(const ClientInfo& client, Reclaim reason);

  // Declares that every request of `origin` up to `request` has been handled. See Note [Watermark].
  void raise_watermark(Incarnation origin, RequestId request, TableEffects& out);

  // Frees what ended leases and tickets held, a little at a time.
  void on_tick(Time now, TableEffects& out);
  Time next_tick() const;

  // --- Objects and forks ---

  // Makes the object (origin, request) and its creator's fork; the future is the object's value.
  Future<Value> create(const ClientInfo& creator, RequestId request, const Label& label, Time now,
                       TableEffects& out);

  void finish(const ObjectId& id, ValueOrError result, TableEffects& out) {
    objects_.finish(id, std::move(result), out);
  }

  // Makes a finished object that comes from no request, with a fork for the owner itself.
  WireRef host(Hosted value, const Label& label, Time now, TableEffects& out);

  // Puts `value` in place of a plain one. The future is the object's value from now on.
  Future<Value> replace(const WireRef& ref, Hosted value, Time now, TableEffects& out);

  void resize(const ObjectId& id, std::uint64_t bytes) {
    if (Object* const object = objects_.find(id)) objects_.resize(*object, bytes);
  }

  // Adds a fork. The future completes once the object has been created, or fails if it never will be;
  // a creator with no lease here is given `patience` to take one.
  Future<Value> fork(ForkKey key, const WireRef& ref, const Label& label, Time now, Duration patience);

  // A use of the reference under `lease`; the future is the object's value.
  Future<Value> use(LeaseId lease, const WireRef& ref, Time now);
  void touch(LeaseId lease, const WireRef& ref, Time now) { used_object(lease, ref, now); }

  void drop(ForkKey key, TableEffects& out);

  // For a fork that comes from no request.
  ForkId mint_fork_id() { return ++last_fork_id_; }

  // --- Tickets ---

  void share(LeaseId lease, const op::Share& share, std::uint64_t secret, const Label& label, Time now);
  ObjectId adopt(ForkKey key, const op::Adopt& adopt, const Label& label, Time now, TableEffects& out);

  // --- Looking inside ---

  const ObjectStore& objects() const { return objects_; }
  const ReclaimLog& reclaimed() const { return reclaimed_; }
  std::uint64_t fork_count() const { return fork_count_; }
  std::size_t ticket_count() const { return tickets_.size(); }
  std::size_t awaited_count() const { return awaited_.size(); }
  Holdings holdings_of(LeaseId lease) const;
  std::vector<const Object*> held_only_by(const std::vector<LeaseId>& leases) const;
  std::string holder_of(Source source) const;
  std::string program_of(Source source) const;  // the holder, without the pid that a default name ends in
  std::string site_of(Source source) const { return call_sites_.site(source.second); }

  // Visits the forks from `from` on, while `visit` returns true. Gives the key at which to resume, if any is
  // left.
  std::optional<ForkKey> scan(ForkKey from, Time now,
                              const std::function<bool(const ForkInfo&)>& visit) const;

  // Whether nothing at all is kept for any holder.
  bool empty() const;

 private:
  struct HeldFork {
    Object* object = nullptr;
    CallSites::Id label = 0;
    Tick made = 0;
    Tick used = 0;
  };
  struct Holding {
    std::string holder;
    std::uint32_t pid = 0;
    absl::btree_map<ForkId, HeldFork> forks;
  };
  struct Origin {
    std::size_t leases = 0;
    RequestId watermark = 0;
  };
  struct Awaited {
    Promise<Value> created;
    Time patient_until;  // unless the creator has a lease
  };
  struct TicketState {
    ForkId fork = 0;
    std::uint32_t uses = 0;
    Time expires;
  };

  void require_same_incarnation(Incarnation incarnation, std::string_view what) const;
  Object& used_object(LeaseId lease, const WireRef& ref, Time now);
  void add_fork(ForkKey key, Object& object, const Label& label, Time now);
  std::uint64_t remove_fork(const HeldFork& held, TableEffects& out);
  void reclaim(Holding& holding, ForkId first, std::size_t count, Reclaim reason, Time now,
               TableEffects& out);
  void give_up_on(const ObjectId& id, TableEffects& out);
  ForkId end_ticket(std::uint64_t secret);

  std::string owner_;
  Incarnation incarnation_;
  ObjectStore objects_;
  CallSites call_sites_;
  ReclaimLog reclaimed_;

  absl::btree_map<LeaseId, Holding> holdings_;
  std::deque<std::pair<LeaseId, Reclaim>> ended_;
  std::uint64_t fork_count_ = 0;
  ForkId last_fork_id_ = 0;

  absl::flat_hash_map<Incarnation, Origin> origins_;
  absl::btree_map<ObjectId, Awaited> awaited_;  // forked, but not created yet
  Time next_review_ = kNever;

  absl::btree_map<std::uint64_t, TicketState> tickets_;  // by secret
  absl::btree_set<std::pair<Time, std::uint64_t>> ticket_expiries_;
};

}  // namespace tensorhold
