// A cluster in one thread: the production clients and owners, with their codec and loop, on a simulated clock
// and network. Everything that happens follows from the seed.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "services/owner/dispatcher.h"
#include "services/owner/loop.h"
#include "sim/fake_disk.h"
#include "sim/fake_store.h"
#include "sim/network.h"
#include "sim/twin.h"

namespace tensorhold::sim {

using namespace std::chrono_literals;

// A promise of the product's that the simulation saw broken.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char* broken) {
  if (!holds) throw Violation(broken);
}

struct Weather {
  double loss = 0;
  double duplication = 0;
  Duration jitter{};  // messages overtake each other by up to this
};

class World;

// One run of one process: a client, or an owner with its own client.
class Process {
 public:
  const std::string& name() const { return name_; }
  bool alive() const { return alive_; }
  bool running() const { return alive_ && !paused_; }

  const Client& client() const { return *client_; }
  Holder& holder() const;

  // For an owner that is alive.
  const ForkTable& forks() const { return dispatcher_->forks(); }
  const ShardStore& shards() const { return partition().shards(); }
  const Partition& partition() const { return dispatcher_->copies().all().at(0)->partition(); }
  Copies& copies() const { return dispatcher_->copies(); }
  Incarnation incarnation() const { return incarnation_; }
  Future<> drain();

  // Whether this owner has granted the lease, and not ended it.
  bool honours(LeaseId lease) const { return granted_.contains(lease); }

  void pause() { paused_ = true; }
  void resume();
  void crash();

 private:
  friend class World;

  World* world_ = nullptr;
  std::string name_;
  bool alive_ = true;
  bool paused_ = false;
  std::vector<Task> backlog_;  // what came while it was paused
  Time tick_at_ = kNever;      // of the requester
  Time alarm_at_ = kNever;     // of the loop
  bool round_due_ = false;

  Duration skew_{};  // of its clock

  struct Line {
    std::unique_ptr<DialingLink> link;
    std::size_t to = 0;  // the owner's place in the world
  };
  std::map<MemberIndex, Line> lines_;
  std::map<std::string, Line> pulse_;  // by address
  std::shared_ptr<Requester> requester_;
  std::optional<Client> client_;

  // Of an owner that is alive.
  Incarnation incarnation_ = 0;
  std::unique_ptr<ListeningLink> listener_;
  std::shared_ptr<Loop> loop_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<Twin> twin_;
  std::set<LeaseId> granted_;
};

class World {
 public:
  struct Config {
    std::uint64_t seed = 1;
    MemberIndex owners = 2;
    Duration lease_ttl = 2s;
    FlowLimits limits{.chunk_bytes = 64,
                      .window_bytes = 256,
                      .window_packets = 8,
                      .min_placed_bytes = 32,
                      .unapplied_bytes = 1024};
    std::function<void(Registry&, MemberIndex)> add_functions;
    bool durable = false;  // whether the owners have data directories
    JournalMode journal = JournalMode::kWrite;
    std::uint64_t min_shard_bytes = kMinShardBytes;
    Duration checkpoint_every = kForever;
    bool shares_memory = seed % 3 == 0;
    std::size_t page_bytes = kPageBytes;
    Duration disk_slowness = 5ms;  // the most that one step of a checkpoint takes

    // With copies the cluster is replicated, and each owner has a clock of its own. The last `spares` of the
    // owners are not started.
    Joining joining{.copies = 0};
    MemberIndex spares = 0;
  };

  // Sees each message as it is sent, before it is encoded; false loses it.
  using Tap = std::function<bool(const Process& from, const Process& to, const Message&)>;

  explicit World(Config config);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  Process& owner(MemberIndex index) { return *owners_.at(index); }
  MemberIndex owner_count() const { return config_.owners; }
  Process& start_client(const std::string& name, std::function<void(const Error&)> on_rollback = nullptr);
  FakeDisk& disk(MemberIndex index) { return *disks_.at(index); }
  void wipe_disk(MemberIndex index);  // of an owner that has ended
  FakeStore& store() { return store_; }

  // As at SIGTERM. False if the last checkpoint failed.
  bool stop_owner(MemberIndex index);

  // A new incarnation at the same address. The old one has crashed or stopped. If it cannot join, it ends.
  enum class Power : std::uint8_t { kKept, kCut };
  void restart_owner(MemberIndex index, Power power = Power::kCut);

  // As if a client had offered it to the owners.
  void offer(RegionId region, const cpu::SharedRegion& memory);

  // As if `from` had sent it.
  void send_request(Process& from, MemberIndex owner, const Message& message);

  // Keeps what `from` sends to `to` back, until release() lets it all go in order.
  void hold(const Process& from, const Process& to) { held_[{from.name(), to.name()}]; }
  void release(const Process& from, const Process& to);

  Time now() const { return clock_->time; }
  void run_for(Duration span);

  // False if `condition` is still false after `limit`.
  bool run_until(const std::function<bool()>& condition, Duration limit = 60s);

  // Runs until the future is complete, and gives its value or throws its error.
  template <class T>
  T await(const Future<T>& future) {
    if (!run_until([&] { return future.done(); })) throw Violation("a future hangs");
    return future.get();
  }

  // Ends the bad weather, and brings every owner and paused process back.
  void heal();

  // Throws unless each owner has the same bits as the twin that is fed its entries. That is also checked when
  // an owner ends, and for each object before it is removed or replaced.
  void compare_twins();

  // Closes every client, and throws unless the owners then keep nothing at all.
  void close_and_expect_empty();

  bool chance(double probability) { return static_cast<double>(random_() >> 11) * 0x1p-53 < probability; }
  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  // Of the time, the dice and all that the disks hold. Two runs of a seed must agree on it.
  std::uint64_t fingerprint();
  Duration up_to(Duration bound) { return Duration(below(static_cast<std::uint64_t>(bound.count()) + 1)); }

  Weather weather;
  Tap tap;
  std::set<std::pair<std::string, std::string>> severed;  // nothing gets from the first to the second
  std::function<void(const Process& from, const Message&)> on_reply;
  std::function<void()> after_each_step;  // and before a shard goes, which may have changed in the same step
  std::vector<std::string> errors_logged;

 private:
  friend class Process;
  class SimDialer;
  class Regions;
  std::shared_ptr<Executor> thread_of(Process& process, Duration slowness);

  struct SimClock : Clock {
    Time now() const override { return time; }
    double date() const override { return to_seconds(time.time_since_epoch()); }
    Time time = Time(1h);
  };
  std::shared_ptr<const Clock> clock_of(const Process& process) const;

  std::shared_ptr<RegionSource> region_source() const;
  bool is_replicated() const { return config_.joining.copies > 0; }
  Process& add_process(const std::string& name);
  void connect(Process& process, const ClusterMap& map,
               std::function<void(const Error&)> on_rollback = nullptr);
  Process::Line dial(Process& from, const std::string& address, Task on_frames);
  Dispatcher::Start start_alone(Process& process, MemberIndex index, Dispatcher::Config& config);
  MembershipConfig join_cluster(Process& process, MemberIndex index);
  Journal::Config journal_on(MemberIndex index);
  void schedule(Process& process, Time at, Task task);
  void tick_by(Process& process, Time at);
  void wake_loop(Process& owner);
  void run_round(Process& owner);
  bool may_send(const Process& from, const Process& to, const Message& message) const;
  void send_requests(Process& from, MemberIndex owner, std::span<const Message> messages);
  void send_reply(Process& from, const Route& route, const Message& message);
  void receive_replies(Process& process, MemberIndex owner);
  void carry(const std::string& from, const std::string& to, const Task& deliver);
  void feed_twin(Process& owner, const Entry& entry);
  void note_difference(std::optional<std::string> difference);
  bool step(Time limit);

  const NoWaitScope no_wait_;
  Config config_;
  std::mt19937_64 random_;
  std::shared_ptr<SimClock> clock_ = std::make_shared<SimClock>();
  ClusterMap map_;  // of a static cluster
  FakeStore store_;
  std::vector<std::shared_ptr<FakeDisk>> wiped_;
  std::vector<std::shared_ptr<FakeDisk>> disks_;
  std::shared_ptr<Regions> regions_;
  Network network_{std::bind_front(&World::carry, this)};
  Framer framer_;  // of all the clients
  std::map<Route, const Process*> dialers_;
  std::vector<std::unique_ptr<Process>> processes_;  // the dead too, since events name them
  std::vector<Process*> owners_;
  std::optional<std::string> twin_difference_;  // the first, found where a Violation could not be thrown
  std::multimap<Time, std::pair<Process*, Task>> events_;
  std::uint64_t steps_at_once_ = 0;
  std::map<std::pair<std::string, std::string>, std::vector<std::pair<Process*, Task>>> held_;
};

}  // namespace tensorhold::sim
