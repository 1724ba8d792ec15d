#include "sim/world.h"

#include <algorithm>

#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "services/functions/builtins.h"

namespace tensorhold::sim {
namespace {

constexpr Duration kLatency = 100us;

ClusterMap map_of(MemberIndex owners, std::uint64_t min_shard_bytes) {
  std::vector<Member> members;
  members.reserve(owners);
  for (MemberIndex i = 0; i < owners; ++i) {
    members.push_back({fmt::format("ps-{}", i), fmt::format("sim:{}", i + 1)});
  }
  return ClusterMap(members, 1, min_shard_bytes);
}

}  // namespace

class World::SimDialer final : public Dialer {
 public:
  explicit SimDialer(Process& process) : process_(process) {}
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
class World::Thread final : public Executor {
 public:
  Thread(Process& process, Duration slowness) : process_(process), slowness_(slowness) {}

  void post(Task task) override {
    World& world = *process_.world_;
    world.schedule(process_, world.now() + world.up_to(slowness_), std::move(task));
  }

 private:
  Process& process_;
  Duration slowness_;
};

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
  requester_->close();
  links_.clear();
  if (!loop_) return;
  loop_->close();
  loop_->drop_tasks();
  if (dispatcher_) world_->note_difference(twin_->difference(dispatcher_->partition()));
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
  for (MemberIndex index = 0; index < config_.owners; ++index) restart_owner(index);
}

World::~World() {
  tap = nullptr;
  for (const auto& process : processes_) process->crash();
  held_.clear();
  std::exchange(events_, {}).clear();
  for (const auto& process : processes_) process->client_.reset();
}

Process& World::start_process(const std::string& name, std::function<void(const Error&)> on_rollback) {
  Process& process = *processes_.emplace_back(std::make_unique<Process>());
  process.world_ = this;
  process.name_ = name;
  for (MemberIndex owner = 0; owner < config_.owners; ++owner) {
    dialers_[network_.next_route()] = &process;
    process.links_.push_back(network_.dial(name, map_.name_of(owner), [this, &process, owner] {
      schedule(process, now(), [this, &process, owner] { receive_replies(process, owner); });
    }));
  }
  const Hello hello{.cluster = map_.id(), .origin = random_(), .ttl = config_.lease_ttl, .holder = name};
  process.requester_ = std::make_shared<Requester>(
      Requester::Config{
          hello, map_.members(), 60s, config_.limits, std::move(on_rollback),
          [this](std::uint64_t) -> Offer { return std::bind_front(&Regions::offer, regions_); }},
      clock_, std::make_unique<SimDialer>(process));
  tick_by(process, now());
  return process;
}

Process& World::start_client(const std::string& name, std::function<void(const Error&)> on_rollback) {
  Process& process = start_process(name, std::move(on_rollback));
  process.client_.emplace(std::make_shared<Client::State>(Holder::make(map_, process.requester_)));
  return process;
}

void World::restart_owner(MemberIndex index, Power power) {
  Process& process = start_process(map_.name_of(index));
  const Task wake = [this, &process] { wake_loop(process); };
  process.listener_ = network_.listen(process.name_, wake);
  process.loop_ = std::make_shared<Loop>(*process.listener_, wake);
  const auto registry = std::make_shared<Registry>();
  if (config_.add_functions) config_.add_functions(*registry, index);
  add_builtins(*registry);
  const auto host = std::make_shared<Host>(
      Host{map_, index, random_(), clock_, process.loop_, std::make_shared<Thread>(process, 3ms),
           std::make_shared<BufferPool>(), [this] { return random_(); }});
  host->page_bytes = config_.page_bytes;
  Dispatcher::Config config{
      .host = host,
      .requester = process.requester_,
      .registry = registry,
      .send = [this, &process](const Route& route,
                               const Message& message) { send_reply(process, route, message); },
      .limits = config_.limits,
      .max_payload_bytes = 1 << 30,
      .leak_after = 10min,
      .log =
          [this](LogLevel level, std::string_view line) {
            if (level == LogLevel::kError) errors_logged.emplace_back(line);
          }};
  config.regions = regions_;
  process.twin_ = std::make_unique<Twin>(*host, index);
  const auto listener = [this, &process](const Entry& entry) { feed_twin(process, entry); };
  Recovered recovered;
  if (config_.durable) {
    power == Power::kCut ? disk(index).crash() : disk(index).on_process_end();
    config.checkpoints = {std::make_shared<DataDirectory>(disks_[index], "/data", Seat::of(map_, index)),
                          std::make_shared<Thread>(process, config_.disk_slowness), config_.checkpoint_every,
                          2};
    config.journal_thread = std::make_shared<Thread>(process, config_.disk_slowness);
    recovered =
        recover(host, *config.checkpoints.directory,
                {disks_[index], "/data", config_.journal, random_(), 256, 4096}, config.log, listener);
  } else {
    recovered = start_afresh(host, listener);
  }
  host->history = recovered.partition->lineage().history;
  process.dispatcher_ = std::make_unique<Dispatcher>(std::move(config), std::move(recovered));
  process.client_ = process.dispatcher_->client();
  owners_.at(index) = &process;
  wake_loop(process);
}

bool World::stop_owner(MemberIndex index) {
  Process& process = owner(index);
  Loop& loop = *process.loop_;
  const Future<> drained = run_on(loop, [&] { return process.dispatcher_->drain(); });
  run_until([&] { return drained.done(); }, 5s);
  const Future<> stopped = run_on(loop, [&] { return process.dispatcher_->stop(); });
  await(completion_of(stopped));
  process.crash();
  return stopped.error() == nullptr;
}

// --- Twins ---

void World::feed_twin(Process& owner, const Entry& entry) {
  for (const auto& [object, change] : entry.changes) {
    if (!owner.dispatcher_ || !is_one_of<change::RemoveShard, change::Install>(change)) continue;
    note_difference(owner.twin_->difference(owner.dispatcher_->partition(), object));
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
    if (owner->alive_) note_difference(owner->twin_->difference(owner->dispatcher_->partition()));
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
  if (!from.alive_) return;
  for (const Message& message : messages) {
    if (may_send(from, *owners_[owner], message)) framer_.queue(*from.links_[owner], message);
  }
  from.links_[owner]->flush();
}

void World::send_reply(Process& from, const Route& route, const Message& message) {
  if (const auto* welcome = std::get_if<Welcome>(&message)) from.granted_.insert(welcome->lease);
  if (const auto* refused = std::get_if<Refused>(&message)) from.granted_.erase(refused->lease);
  if (may_send(from, *dialers_.at(route), message)) from.loop_->send(route, message);
}

void World::receive_replies(Process& process, MemberIndex owner) {
  std::vector<Message> messages;
  while (!process.links_[owner]->arm()) {
    framer_.receive(*process.links_[owner], messages);
    if (framer_.malformed() > 0) throw Violation("a client cannot decode what its owner has encoded");
  }
  process.requester_->on_messages(owner, messages);
}

void World::carry(const std::string& from, const std::string& to, const Task& deliver) {
  if (const auto held = held_.empty() ? held_.end() : held_.find({from, to}); held != held_.end()) {
    held->second.emplace_back(nullptr, deliver);
    return;
  }
  if (chance(weather.loss)) return;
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
  at = std::max(at, now());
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
  const Time due = owner.loop_->run_round(*owner.dispatcher_);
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

void World::heal() {
  weather = {};
  for (MemberIndex index = 0; index < owner_count(); ++index) {
    if (!owners_[index]->alive_) restart_owner(index);
  }
  for (const auto& process : processes_) process->resume();
}

void World::close_and_expect_empty() {
  compare_twins();
  for (const auto& process : processes_) process->requester_->close();
  const auto empty = [this] {
    return std::ranges::all_of(owners_, [](Process* owner) { return owner->dispatcher_->empty(); });
  };
  if (!run_until(empty)) throw Violation("an owner keeps something after every client has gone");
}

}  // namespace tensorhold::sim
