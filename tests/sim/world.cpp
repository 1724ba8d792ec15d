#include "sim/world.h"

#include <algorithm>

#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"

namespace tensorhold::sim {
namespace {

constexpr Duration kLatency = 100us;

ClusterMap map_of(MemberIndex owners, std::uint64_t min_shard_bytes) {
  std::vector<Member> members;
  members.reserve(owners);
  for (MemberIndex i = 0; i < owners; ++i) {
    members.push_back({fmt::format("ps-{}", i), fmt::format("sim:{}", i + 1)});
  }
  return ClusterMap(members, min_shard_bytes);
}

}  // namespace

class World::SimDialer final : public Dialer {
 public:
  explicit SimDialer(Process& process) : process_(process) {}
  void locate(MemberIndex owner, const std::string& address) override {
    World& world = *process_.world_;
    process_.lines_.erase(owner);
    if (address.empty()) return;
    process_.lines_[owner] = world.dial(process_, address, [&world, &process = process_, owner] {
      world.schedule(process, world.now(),
                     [&world, &process, owner] { world.receive_replies(process, owner); });
    });
  }
  void send(MemberIndex owner, std::span<const Message> messages) override {
    process_.world_->send_requests(process_, owner, messages);
  }
  void redial(MemberIndex) override {}
  void wake() override { process_.world_->tick_by(process_, Time::min()); }
  void lend_thread(detail::FutureCore&, bool) override {}
  void stop() override {}

 private:
  Process& process_;
};

// An owner's workers, or its disk thread. They take their time, and so finish in any order.
std::shared_ptr<Executor> World::thread_of(Process& process, Duration slowness) {
  struct Thread final : Executor {
    explicit Thread(std::function<void(Task)> schedule) : post_later(std::move(schedule)) {}
    void post(Task task) override { post_later(std::move(task)); }
    std::function<void(Task)> post_later;
  };
  return std::make_shared<Thread>(
      [this, &process, slowness](Task task) { schedule(process, now() + up_to(slowness), std::move(task)); });
}

std::shared_ptr<const Clock> World::clock_of(const Process& process) const {
  struct Skewed final : Clock {
    Skewed(std::shared_ptr<const Clock> of, Duration by) : clock(std::move(of)), skew(by) {}
    Time now() const override { return clock->now() + skew; }
    double date() const override { return clock->date(); }
    std::shared_ptr<const Clock> clock;
    Duration skew;
  };
  return std::make_shared<Skewed>(clock_, process.skew_);
}

// All the owners' rendezvous in one. The regions are real, and some offers fail.
class World::Regions final : public RegionSource {
 public:
  explicit Regions(World& world) : world_(world) {}

  std::uint64_t name() const override { return 1; }
  void sweep() override {}

  std::shared_ptr<Storage> claim(RegionId region) override {
    const auto offered = offered_.extract(region);
    return offered && !world_.chance(world_.weather.loss) ? offered.mapped() : nullptr;
  }

  bool offer(RegionId region, const cpu::SharedRegion& memory) {
    if (world_.chance(world_.weather.loss)) return false;
    offered_[region] = cpu::SharedRegion::adopt(memory.file());
    return true;
  }

 private:
  World& world_;
  std::map<RegionId, std::shared_ptr<Storage>> offered_;
};

std::shared_ptr<RegionSource> World::region_source() const { return regions_; }

Holder& Process::holder() const { return *state_of(*client_)->holder; }

Future<> Process::drain() {
  world_->wake_loop(*this);
  return dispatcher_->drain();
}

void Process::resume() {
  paused_ = false;
  for (Task& task : std::exchange(backlog_, {})) world_->schedule(*this, world_->now(), std::move(task));
}

void Process::crash() {
  alive_ = false;  // first, so that nothing below says goodbye
  backlog_.clear();
  granted_.clear();
  if (requester_) requester_->close();
  lines_.clear();
  pulse_.clear();
  if (!loop_) return;
  loop_->close();
  loop_->drop_tasks();
  if (dispatcher_ && twin_) world_->note_difference(twin_->difference(partition()));
  dispatcher_.reset();
  listener_.reset();
}

World::World(Config config)
    : config_(std::move(config)),
      random_(config_.seed),
      map_(map_of(config_.owners, config_.min_shard_bytes)) {
  owners_.resize(config_.owners);
  if (config_.shares_memory) regions_ = std::make_shared<Regions>(*this);
  while (config_.durable && disks_.size() < config_.owners)
    disks_.push_back(std::make_shared<FakeDisk>(random_()));
  for (MemberIndex index = 0; index < config_.owners; ++index) {
    if (index + config_.spares < config_.owners) {
      restart_owner(index);
    } else {
      (owners_[index] = &add_process(map_.name_of(index)))->crash();
    }
  }
}

World::~World() {
  tap = nullptr;
  on_reply = nullptr;
  for (const auto& process : processes_) process->crash();
  held_.clear();
  std::exchange(events_, {}).clear();
  for (const auto& process : processes_) process->client_.reset();
}

Process& World::add_process(const std::string& name) {
  Process& process = *processes_.emplace_back(std::make_unique<Process>());
  process.world_ = this;
  process.name_ = name;
  return process;
}

Process::Line World::dial(Process& from, const std::string& address, Task on_frames) {
  const std::size_t to = Address::parse(address).port - 1U;
  dialers_[network_.next_route()] = &from;
  return {network_.dial(from.name_, map_.name_of(static_cast<MemberIndex>(to)), std::move(on_frames)), to};
}

void World::connect(Process& process, const ClusterMap& map, std::function<void(const Error&)> on_rollback) {
  const Hello hello{
      .cluster = map.id(), .origin = random_(), .ttl = config_.lease_ttl, .holder = process.name_};
  process.requester_ = std::make_shared<Requester>(
      Requester::Config{
          hello, map.roster(), 60s, config_.limits, std::move(on_rollback),
          [this](std::uint64_t) -> Offer { return std::bind_front(&Regions::offer, regions_); }},
      clock_of(process), std::make_unique<SimDialer>(process));
  tick_by(process, Time::min());
}

Process& World::start_client(const std::string& name, std::function<void(const Error&)> on_rollback) {
  Process& process = add_process(name);
  const ClusterMap map =
      is_replicated() ? ClusterMap(store_.layout().cluster, store_.layout().view(), config_.min_shard_bytes)
                      : map_;
  connect(process, map, std::move(on_rollback));
  process.client_.emplace(std::make_shared<Client::State>(Holder::make(map, process.requester_)));
  return process;
}

// --- Twins ---

void World::feed_twin(Process& owner, const Entry& entry) {
  for (const auto& [object, change] : entry.changes) {
    if (!owner.dispatcher_ || !is_one_of<change::RemoveShard, change::Install>(change)) continue;
    note_difference(owner.twin_->difference(owner.partition(), object));
    if (after_each_step) after_each_step();
  }
  try {
    owner.twin_->follow(entry);
  } catch (const std::exception& failure) {
    note_difference(fmt::format("a twin cannot follow entry {}: {}", entry.number, failure.what()));
  }
}

void World::note_difference(std::optional<std::string> difference) {
  if (!twin_difference_) twin_difference_ = std::move(difference);
}

void World::compare_twins() {
  for (const Process* owner : owners_) {
    if (owner->alive_ && owner->twin_) note_difference(owner->twin_->difference(owner->partition()));
  }
  if (twin_difference_) throw Violation(*twin_difference_);
}

// --- The network ---

void World::offer(RegionId region, const cpu::SharedRegion& memory) { regions_->offer(region, memory); }

bool World::may_send(const Process& from, const Process& to, const Message& message) const {
  return from.alive_ && (!tap || tap(from, to, message));
}

void World::send_request(Process& from, MemberIndex owner, const Message& message) {
  send_requests(from, owner, {&message, 1});
}

void World::send_requests(Process& from, MemberIndex owner, std::span<const Message> messages) {
  if (!from.alive_ || !from.lines_.contains(owner)) return;
  const auto& [link, to] = from.lines_.at(owner);
  for (const Message& message : messages) {
    if (owners_[to] != nullptr && may_send(from, *owners_[to], message)) framer_.queue(*link, message);
  }
  link->flush();
}

void World::send_reply(Process& from, const Route& route, const Message& message) {
  if (const auto* welcome = std::get_if<Welcome>(&message)) from.granted_.insert(welcome->lease);
  if (const auto* refused = std::get_if<Refused>(&message)) from.granted_.erase(refused->lease);
  if (on_reply) on_reply(from, message);
  if (may_send(from, *dialers_.at(route), message)) from.loop_->send(route, message);
}

void World::receive_replies(Process& process, MemberIndex owner) {
  std::vector<Message> messages;
  if (!process.lines_.contains(owner)) return;
  for (DialingLink& link = *process.lines_.at(owner).link; !link.arm();) {
    framer_.receive(link, messages);
    if (framer_.malformed() > 0) throw Violation("a client cannot decode what its owner has encoded");
  }
  process.requester_->on_messages(owner, messages);
}

void World::carry(const std::string& from, const std::string& to, const Task& deliver) {
  if (const auto held = held_.empty() ? held_.end() : held_.find({from, to}); held != held_.end()) {
    held->second.emplace_back(nullptr, deliver);
    return;
  }
  if (severed.contains({from, to}) || chance(weather.loss)) return;
  events_.emplace(now() + kLatency + up_to(weather.jitter), std::pair(nullptr, deliver));
  // A duplicate may linger for longer than a lease.
  while (chance(weather.duplication)) {
    events_.emplace(now() + kLatency + up_to(chance(0.1) ? 2 * config_.lease_ttl : weather.jitter),
                    std::pair(nullptr, deliver));
  }
}

void World::release(const Process& from, const Process& to) {
  auto held = held_.extract({from.name(), to.name()});
  for (auto& event : held.mapped()) events_.emplace(now() + kLatency, std::move(event));
}

// --- Time ---

void World::schedule(Process& process, Time at, Task task) {
  if (process.alive_) events_.emplace(at, std::pair(&process, std::move(task)));
}

void World::tick_by(Process& process, Time at) {
  at = at == kNever ? at : std::max(at, now() + process.skew_) - process.skew_;
  if (at >= process.tick_at_) return;
  process.tick_at_ = at;
  schedule(process, at, [this, &process] {
    if (process.tick_at_ > now()) return;
    process.tick_at_ = kNever;
    tick_by(process, process.requester_->on_tick());
  });
}

void World::wake_loop(Process& owner) {
  if (std::exchange(owner.round_due_, true)) return;
  schedule(owner, now(), [this, &owner] { run_round(owner); });
}

// As on a LoopThread, a round runs only for a frame, a task or a tick. So a missing wake-up shows as a hang.
void World::run_round(Process& owner) {
  owner.round_due_ = false;
  const Time own = owner.loop_->run_round(*owner.dispatcher_);
  const Time due = own == kNever ? own : std::max(own, now() + owner.skew_) - owner.skew_;
  if (due <= now() || !owner.listener_->arm()) return wake_loop(owner);
  if (due >= owner.alarm_at_) return;
  owner.alarm_at_ = due;
  schedule(owner, due, [this, &owner] {
    if (owner.alarm_at_ > now()) return;
    owner.alarm_at_ = kNever;
    run_round(owner);
  });
}

bool World::step(Time limit) {
  if (events_.empty() || events_.begin()->first > limit) return false;
  auto event = events_.extract(events_.begin());
  steps_at_once_ = event.key() == now() ? steps_at_once_ + 1 : 0;
  require(steps_at_once_ < 1'000'000, "a loop spins, so that no time passes");
  clock_->time = event.key();
  auto& [process, task] = event.mapped();
  if (process == nullptr) {
    task();
  } else if (process->running()) {
    std::exchange(task, nullptr)();
    if (twin_difference_) throw Violation(*twin_difference_);
    if (after_each_step) after_each_step();
  } else if (process->alive_) {
    process->backlog_.push_back(std::move(task));
  }
  return true;
}

void World::run_for(Duration span) {
  run_until([] { return false; }, span);
}

bool World::run_until(const std::function<bool()>& condition, Duration limit) {
  const Time end = now() + limit;
  while (!condition()) {
    if (step(end)) continue;
    clock_->time = end;
    return false;
  }
  return true;
}

// --- Endings ---

std::uint64_t World::fingerprint() {
  std::uint64_t sum = random_() ^ static_cast<std::uint64_t>(now().time_since_epoch().count());
  for (const auto& disk : disks_) sum = sum * 31 + disk->fingerprint();
  return sum;
}

void World::heal() {
  weather = {};
  severed.clear();
  store_.cut_off.clear();
  store_.delays_swap_of = nullptr;
  for (MemberIndex index = 0; index < owner_count(); ++index) {
    if (!owners_[index]->alive_) restart_owner(index);
  }
  for (const auto& process : processes_) process->resume();
}

void World::close_and_expect_empty() {
  compare_twins();
  for (const auto& process : processes_) {
    if (process->requester_) process->requester_->close();
  }
  const auto empty = [this] {
    return std::ranges::all_of(owners_, [](Process* owner) { return owner->dispatcher_->empty(); });
  };
  if (!run_until(empty)) throw Violation("an owner keeps something after every client has gone");
}

}  // namespace tensorhold::sim
