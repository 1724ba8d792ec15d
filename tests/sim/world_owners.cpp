// How the world's owners start and stop.
#include "services/functions/builtins.h"
#include "sim/world.h"

namespace tensorhold::sim {

void World::restart_owner(MemberIndex index, Power power) {
  Process& process = *(owners_.at(index) = &add_process(map_.name_of(index)));
  process.incarnation_ = random_();
  if (config_.durable) power == Power::kCut ? disk(index).crash() : disk(index).on_process_end();
  std::optional<MembershipConfig> joined;
  if (is_replicated()) {
    process.skew_ = up_to(100h);
    try {
      joined = join_cluster(process, index);
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable) throw;
      return process.crash();
    }
  }
  const ClusterMap map = joined ? ClusterMap(joined->joined.layout.cluster, joined->joined.layout.view(),
                                             config_.min_shard_bytes)
                                : map_;
  connect(process, map);
  if (joined) joined->peers = process.requester_;

  const Task wake = [this, &process] { wake_loop(process); };
  process.listener_ = network_.listen(process.name_, wake);
  process.loop_ = std::make_shared<Loop>(*process.listener_, wake);
  const auto registry = std::make_shared<Registry>();
  if (config_.add_functions) config_.add_functions(*registry, index);
  add_builtins(*registry);
  const auto host = std::make_shared<Host>(
      Host{map, joined ? joined->joined.self : index, process.incarnation_, clock_of(process), process.loop_,
           thread_of(process, 3ms), std::make_shared<BufferPool>(), [this] { return random_(); }});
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
          },
      .regions = region_source()};
  if (config_.durable) {
    config.data_dir = "/data";
    config.checkpoints = {nullptr, thread_of(process, config_.disk_slowness), config_.checkpoint_every, 2};
    config.journal_thread = thread_of(process, config_.disk_slowness);
  }
  Dispatcher::Start start = joined ? *std::move(joined) : start_alone(process, index, config);
  process.dispatcher_ = std::make_unique<Dispatcher>(std::move(config), std::move(start));
  process.client_ = process.dispatcher_->client();
  wake_loop(process);
}

Journal::Config World::journal_on(MemberIndex index) {
  return {disks_[index], "/data", config_.journal, random_(), 256, 4096};
}

Dispatcher::Start World::start_alone(Process& process, MemberIndex index, Dispatcher::Config& config) {
  process.twin_ = std::make_unique<Twin>(*config.host, index);
  const auto listener = [this, &process](const Entry& entry) { feed_twin(process, entry); };
  if (!config_.durable) return start_afresh(config.host, index, listener);
  config.checkpoints.directory =
      std::make_shared<DataDirectory>(disks_[index], "/data", Seat::of(map_, index));
  return recover(config.host, *config.checkpoints.directory, journal_on(index), config.log, listener);
}

MembershipConfig World::join_cluster(Process& process, MemberIndex index) {
  MembershipConfig config{.joining = config_.joining, .store_thread = thread_of(process, 5ms)};
  config.joining.store = store_.client_for(process.name_);
  if (config_.durable) config.stores = std::make_shared<const Stores>(disks_[index], journal_on(index));
  const Applicant applicant{
      {process.name_, map_.members().at(index).address, process.name_, process.incarnation_},
      [this] { return random_(); },
      [](std::uint64_t, const Member&) { return false; }};
  config.joined = join(config.joining, applicant, config.stores.get());
  config.pulse = [this, &process](const std::vector<Beat>& beats, bool /*is_urgent*/) {
    for (const Beat& beat : beats) {
      Process::Line& line = process.pulse_[beat.address];
      if (!line.link) line = dial(process, beat.address, [] {});
      const Message message = beat.message;
      if (may_send(process, *owners_[line.to], message)) framer_.send(*line.link, {&message, 1});
    }
  };
  return config;
}

bool World::stop_owner(MemberIndex index) {
  Process& process = owner(index);
  Loop& loop = *process.loop_;
  const Future<> handed_over = run_on(loop, [&] { return process.dispatcher_->hand_over(); });
  run_until([&] { return handed_over.done(); }, 5s);
  const Future<> drained = run_on(loop, [&] { return process.dispatcher_->drain(); });
  run_until([&] { return drained.done(); }, 5s);
  const Future<> stopped = run_on(loop, [&] { return process.dispatcher_->stop(); });
  await(completion_of(stopped));
  process.crash();
  return stopped.error() == nullptr;
}

// Tasks that will never run may still have files of the old one.
void World::wipe_disk(MemberIndex index) {
  wiped_.push_back(std::exchange(disks_.at(index), std::make_shared<FakeDisk>(random_())));
}

}  // namespace tensorhold::sim
