// A process's side of the reference protocol: the forks that it holds, and their drops.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/recycling.h"
#include "protocol/cluster_map.h"
#include "protocol/router.h"
#include "tensorhold/value.h"

namespace tensorhold {

class Holder;
class Pins;

// An owner's acknowledgement that a fork exists.
struct Confirmation {
  Incarnation incarnation = 0;
  LeaseId lease = 0;             // the lease that holds the fork; 0 for an owner's own
  std::optional<Error> failure;  // what the function behind the object threw
};

// One counted reference to an object, which all copies of an RRef have in common. It never changes, and its
// destructor tells the owner to drop it.
class Fork {
 public:
  struct Identity {
    MemberIndex owner = 0;
    ObjectId object;
    ForkId id = 0;
    Site site;
  };

  // `confirmation` fails if the fork could not be made, which breaks the reference. `local` is the
  // value, for a fork that an owner holds directly on an object of its own.
  Fork(std::shared_ptr<Holder> holder, Identity identity, Future<Confirmation> confirmation,
       std::optional<Future<Value>> local = std::nullopt);
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;
  ~Fork();

  Holder& holder() const { return *holder_; }
  MemberIndex owner() const { return identity_.owner; }
  ForkId id() const { return identity_.id; }
  const ObjectId& object() const { return identity_.object; }
  const Future<Confirmation>& confirmation() const { return confirmation_; }
  const std::optional<Future<Value>>& local() const { return local_; }

  // Throws if the reference is broken, closed, or of another cluster than `sender`.
  WireRef describe_for(const Holder& sender) const;

  // Counts the object's own failure as seen, if `error` may be that one.
  void on_failed_use(const Error& error) const;

 private:
  std::shared_ptr<Holder> holder_;
  Identity identity_;
  Future<Confirmation> confirmation_;
  std::optional<Future<Value>> local_;
};

// Throws kClosed if `ref` was released.
const std::shared_ptr<Fork>& fork_of(const RRef& ref);

// The objects of the owner that a holder belongs to. Thread-safe.
class LocalObjects {
 public:
  struct Entry {
    ObjectId id;
    std::uint32_t forks = 0;
    Future<Value> value;  // complete
  };

  virtual ~LocalObjects() = default;
  virtual MemberIndex owner() const = 0;
  virtual Future<Value> value_of(const WireRef& ref) = 0;
  virtual void drop(ForkId fork) = 0;

  // Makes an object of `object`, with a fork for the owner itself.
  virtual Future<RRef> host(Hosted object, Site site) = 0;

  // Puts `object` in place of a plain value, unless another thread was first. Gives what is there now.
  virtual Future<Value> replace(const WireRef& ref, Hosted object) = 0;

  // The finished objects that nobody holds but the owner itself, directly or under its client's lease `own`.
  virtual Future<std::vector<Entry>> held_only_here(LeaseId own) = 0;

  // Some of the hosted objects. Each call goes on where the last one ended, and starts over after the end.
  virtual Future<std::vector<Entry>> next_hosted() = 0;
  virtual void resize(const ObjectId& id, std::uint64_t bytes) = 0;
};

// Thread-safe.
class Holder : public std::enable_shared_from_this<Holder> {
 public:
  struct Counters {
    std::atomic<std::int64_t> forks = 0;
    std::atomic<std::int64_t> pending_users = 0;     // forks that are not confirmed yet
    std::atomic<std::int64_t> pending_children = 0;  // pins
    std::atomic<std::int64_t> pending_futures = 0;   // results that wait for their references
  };

  // A holder that a child process inherits is never destroyed there.
  static std::shared_ptr<Holder> make(ClusterMap map, std::shared_ptr<Requester> requester,
                                      std::shared_ptr<LocalObjects> local = nullptr);
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;

  const ClusterMap& map() const { return map_; }
  Requester& requester() const { return *requester_; }
  const Router& router() const { return router_; }
  LocalObjects* local() const { return local_.get(); }
  Counters& counters() { return counters_; }
  UnseenErrors& unseen_errors() { return requester_->unseen_errors(); }

  // Makes the RRef for the fork that the request `made` creates. `pins` is kept until the reply comes.
  RRef track(MemberIndex owner, ObjectId object, const Submitted& made, Site site,
             std::shared_ptr<Pins> pins = nullptr);

  // Asks for a fork of a reference that came in a message.
  RRef fork(WireRef ref, Time deadline, Site site, std::string name = {});

  // Queues a drop. Drops go out together, after a moment or at send_drops().
  void drop(MemberIndex owner, ForkId fork);
  void send_drops();

  // A lasting copy of a site that came in a message.
  Site intern(const std::string& file, std::uint32_t line);

  // How many forks are held, by the file and line that made them.
  std::map<std::string, std::int64_t> held_by_site();

 private:
  friend class Fork;

  Holder(ClusterMap map, std::shared_ptr<Requester> requester, std::shared_ptr<LocalObjects> local);
  ~Holder();

  void send_drops(MemberIndex owner, std::vector<ForkId> forks);
  void count(Site site, std::int64_t change);

  const ClusterMap map_;
  const std::shared_ptr<Requester> requester_;
  const Router router_{*requester_};
  const std::shared_ptr<LocalObjects> local_;
  Counters counters_;

  std::mutex sending_mutex_;  // held while drops go from the queue to the requester
  std::mutex mutex_;          // guards the rest; nothing is called under it
  RecycledMap<std::pair<const char*, std::uint32_t>, std::int64_t> held_;
  std::set<std::string> files_;
  std::map<MemberIndex, std::vector<ForkId>> drops_;
};

// Completes when all of `refs` are confirmed or broken.
Future<> when_confirmed(const std::vector<RRef>& refs);

}  // namespace tensorhold
