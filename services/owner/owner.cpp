#include "tensorhold/owner.h"

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "client/state.h"
#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "services/admin/exposition.h"
#include "services/checkpoint/private_disk.h"
#include "services/functions/builtins.h"
#include "services/functions/plugins.h"
#include "services/owner/dispatcher.h"
#include "services/owner/entering.h"
#include "services/owner/loop.h"
#include "services/owner/pulse.h"
#include "tensor/devices.h"
#include "transport/link/shm/listener.h"
#include "transport/metrics/port.h"
#include "transport/serving/zmq_listener.h"

namespace tensorhold {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::uint64_t kLeastMemory = std::uint64_t{16} << 20;
constexpr Duration kScrapeTime = std::chrono::seconds(5);

// A directory remembers its path, to tell a copy that has taken its place from a move.
std::string one_spelling_of(const std::string& folder) {
  std::error_code failure;
  const auto path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(expand_home(folder)), failure);
  if (failure) throw unavailable("cannot use '{}': {}", printable(folder), failure.message());
  return path.has_filename() ? path : path.parent_path();
}

// An owner's GPUs, with its limit on them for as long as it lives.
class ClaimedGpus {
 public:
  explicit ClaimedGpus(const OwnerOptions& options) : limited_(options.max_device_memory > 0) {
    for (const Device device : options.devices) {
      require_device(device);
      if (!device.is_host() && std::ranges::count(gpus_, device) == 0) gpus_.push_back(device);
    }
    set_limit(options.max_device_memory);
  }
  ClaimedGpus(const ClaimedGpus&) = delete;
  ClaimedGpus& operator=(const ClaimedGpus&) = delete;
  ~ClaimedGpus() { set_limit(0); }

  const std::vector<Device>& gpus() const { return gpus_; }

 private:
  void set_limit(std::uint64_t bytes) const {
    if (!limited_) return;
    for (const Device gpu : gpus_) set_device_memory_limit(gpu, bytes);
  }

  bool limited_;
  std::vector<Device> gpus_;
};

Address listen_address(const std::string& text, bool insecure, const char* exposed) {
  Address address = Address::parse(text).resolved();
  if (!address.is_loopback() && !insecure) {
    throw permission_denied(
        "refusing to listen on {}: anyone who can reach it could {}; "
        "listen on 127.0.0.1, give it keys from `psctl keygen`, or pass --insecure on a network that you "
        "trust",
        address.to_string(), exposed);
  }
  return address;
}

// The rest is for the program, and for what the budget does not see.
std::uint64_t default_memory_limit() {
  const std::uint64_t usable = usable_memory_bytes();
  return std::max(usable - std::min(usable, std::max(usable / 10, 4 * kLeastMemory)), kLeastMemory);
}

void check_limits(const OwnerOptions& options) {
  if (options.leak_after <= Duration::zero()) throw invalid_argument("leak_after must be above 0");
  if (options.checkpoint_every <= Duration::zero())
    throw invalid_argument("checkpoint_every must be above 0");
  if (options.keep_checkpoints < 1) throw invalid_argument("keep_checkpoints must be at least 1");
  // Throws for a bad one, before any file or map is touched.
  hello_from(
      {.timeout = options.timeout, .lease_ttl = options.lease_ttl, .give_up_after = options.give_up_after});
  const OwnerOptions defaults;
  const bool asks_for_checkpoints =
      options.keep_checkpoints != defaults.keep_checkpoints ||
      (options.checkpoint_every != defaults.checkpoint_every && options.checkpoint_every != kForever);
  if (asks_for_checkpoints && options.data_dir.empty()) {
    throw invalid_argument(
        "checkpoint_every and keep_checkpoints need a data_dir; without one nothing is saved");
  }
  if (options.max_memory > 0 && options.max_memory < kLeastMemory) {
    throw invalid_argument("max_memory must be at least {}, not {}", human_bytes(kLeastMemory),
                           human_bytes(options.max_memory));
  }
}

std::shared_ptr<Keyring> keyring_for(const OwnerOptions& options, const LogSink& log) {
  if (options.key_file.empty() != options.authorized_keys.empty()) {
    throw invalid_argument("--key-file and --authorized-keys go together; `psctl keygen` writes both");
  }
  if (options.key_file.empty()) return nullptr;
  if (options.insecure)
    throw invalid_argument("--insecure is for an owner without keys; give one or the other");
  return std::make_shared<Keyring>(options.key_file, options.authorized_keys, log);
}

int thread_count(int wanted) {
  if (wanted < 0 || wanted > kMaxThreads) {
    throw invalid_argument("threads must be from 1 to {}, not {}", kMaxThreads, wanted);
  }
  return wanted > 0 ? wanted : core_count();
}

}  // namespace

// Builds the object graph; close() takes it apart in the order that its threads need.
class Owner::Running {
 public:
  explicit Running(OwnerOptions options)
      : log_(options.log ? options.log : [](LogLevel, std::string_view) {}),
        keyring_(keyring_for(options, log_)),
        bound_(listen_address(options.listen, options.insecure || keyring_, "read and change everything")) {
    check_limits(options);
    const int threads = thread_count(options.threads);
    for (const std::string& plugin : options.plugins) load_plugin(expand_home(plugin), options.functions);
    const std::vector<Device> gpus = claimed_.emplace(options).gpus();
    add_builtins(options.functions, gpus);
    listen(threads, options.shared_memory);
    if (!options.metrics_listen.empty()) {
      serve_metrics(listen_address(options.metrics_listen, options.insecure || keyring_,
                                   "read the metrics and the objects' names"));
    }

    const auto pool = std::make_shared<BufferPool>();
    const std::uint64_t limit = options.max_memory > 0 ? options.max_memory : default_memory_limit();
    const BudgetScope charged(std::make_shared<MemoryBudget>(limit, [weak = std::weak_ptr(pool)] {
      if (const auto alive = weak.lock()) alive->clear();
    }));
    workers_ = std::make_shared<ThreadPool>(threads);
    host_ =
        std::make_shared<Host>(Host{ClusterMap({{"ps-0", address_}}), 0, 0, std::make_shared<SteadyClock>(),
                                    loop_, workers_, pool, random_id, gpus});
    Dispatcher::Config config;
    config.host = host_;
    config.registry = std::make_shared<const Registry>(std::move(options.functions));
    config.send = std::bind_front(&Loop::send, loop_.get());
    config.max_payload_bytes = limit;
    config.share_bytes = limit / 4;
    config.leak_after = options.leak_after;
    config.threads = threads;
    config.log = log_;
    config.keyring = keyring_;
    if (options.shared_memory) config.regions = std::make_shared<Rendezvous>();
    config.is_in_shared_memory = [this](const Route& route) { return link_->has_moved(route); };
    config.checkpoints.period = options.checkpoint_every;
    config.checkpoints.keep = options.keep_checkpoints;
    if (!options.data_dir.empty()) {
      config.data_dir = one_spelling_of(options.data_dir);
      config.checkpoints.disk_thread = disk_thread_ = std::make_shared<ThreadPool>(1, "th-disk");
      config.journal_thread = journal_thread_ = std::make_shared<ThreadPool>(1, "th-journal");
    }
    const Journal::Config journal{system_disk(), config.data_dir.value_or(""), options.journal, random_id()};
    Dispatcher::Start start = options.joining ? Dispatcher::Start(enter_replicated(options, journal))
                                              : enter_static(options, journal, config.checkpoints);
    const std::shared_ptr<Requester> requester = config.requester =
        dial_peers(options, {.timeout = options.timeout, .give_up_after = options.give_up_after});
    dispatcher_.emplace(std::move(config), std::move(start));
    client_ = dispatcher_->client();

    loop_thread_->start(*dispatcher_);
    restored_ = ready_ = true;
    if (!options.joining && host_->map.size() > 1) {
      peer_check_ =
          start_thread("th-peers", [host = host_, hello = requester->config().hello, keys = own_keys(),
                                    log = log_] { check_peers(*host, hello, keys, log); });
    }
  }

  void reload_keys() {
    if (stamp_.inherited()) return;
    if (!keyring_) throw invalid_argument("this owner has no keys to reload");
    const std::lock_guard lock(closing_);
    if (!dispatcher_) return;
    keyring_->reload();
    run_on(*loop_, [this] { dispatcher_->on_keys_reloaded(); }).get();
  }

  void close(Duration grace) {
    if (stamp_.inherited()) return;
    ThreadState::current().require_may_wait();
    const std::lock_guard lock(closing_);
    if (!dispatcher_) return;
    ready_ = false;
    // Before it refuses requests, since some of its own client's writes may be for itself.
    state_of(*client_)->holder->requester().writes_barrier().wait_for(grace);
    run_on(*loop_, [this] { return dispatcher_->hand_over(); }).wait_for(grace);
    run_on(*loop_, [this] { return dispatcher_->drain(); }).wait_for(grace);

    const InterruptScope undisturbed(nullptr);
    const Future<> saved = run_on(*loop_, [this] { return dispatcher_->stop(); });
    saved.wait_for(kForever);
    client_->close(std::chrono::milliseconds(100));  // while the loop can still answer its goodbye
    if (peers_) peers_->shut_down({}, Requester::Ending::kImplied);
    metrics_.reset();
    if (peer_check_.joinable()) peer_check_.join();
    loop_thread_->stop();
    workers_->stop();
    if (disk_thread_) disk_thread_->stop();
    if (journal_thread_) journal_thread_->stop();
    if (store_thread_) store_thread_->stop();
    pulse_.reset();
    dispatcher_.reset();
    claimed_.reset();
    link_.reset();
    saved.get();
  }

 private:
  friend class Owner;

  std::optional<Credentials> own_keys() const {
    return keyring_ ? std::optional(keyring_->own()) : std::nullopt;
  }

  // These two give the host its map, its index and its incarnation.
  Recovered enter_static(const OwnerOptions& options, const Journal::Config& journal,
                         Checkpoints::Config& checkpoints) {
    host_->map = ClusterMap(options.members.empty() ? std::vector<Member>{{options.name, bound_.to_string()}}
                                                    : options.members);
    host_->self = own_index(host_->map, options.name);
    host_->incarnation = random_id();
    if (journal.directory.empty()) return start_afresh(host_, host_->self);
    checkpoints.directory = std::make_shared<DataDirectory>(
        with_own_descriptors(system_disk()), journal.directory, Seat::of(host_->map, host_->self));
    return recover(host_, *checkpoints.directory, journal, log_);
  }

  MembershipConfig enter_replicated(const OwnerOptions& options, const Journal::Config& journal) {
    const Layout::Owner applicant = applicant_for(options, bound_);
    MembershipConfig config{options.joining.value()};
    if (!journal.directory.empty())
      config.stores = std::make_shared<const Stores>(with_own_descriptors(system_disk()), journal);
    config.joined = join_patiently(config.joining, applicant, config.stores.get(), own_keys());
    host_->map = ClusterMap(config.joined.layout.cluster, config.joined.layout.view());
    host_->self = config.joined.self;
    host_->incarnation = applicant.incarnation;
    config.store_thread = store_thread_ = std::make_shared<ThreadPool>(1, "th-map");
    config.peers = peers_ = dial_peers(options);
    config.pulse = std::bind_front(&Pulse::set, &pulse_.emplace(own_keys()));
    return config;
  }

  std::shared_ptr<Requester> dial_peers(const OwnerOptions& options, ClientOptions client = {}) const {
    client.name = options.name;
    client.lease_ttl = options.lease_ttl;
    client.shared_memory = options.shared_memory;
    client.on_unseen_failures = [log = log_](const std::string& report) { log(LogLevel::kWarning, report); };
    return dial_cluster(host_->map, client, host_->self, address_, own_keys());
  }

  void listen(int threads, bool shared_memory) {
    std::optional<ZmqListener::Keys> keys;
    if (keyring_) keys = ZmqListener::Keys{keyring_->own(), std::bind_front(&Keyring::admits, keyring_)};
    auto network = std::make_unique<ZmqListener>(bound_, std::move(keys), threads);
    bound_.port = network->port();
    link_.emplace(std::move(network), bound_, shared_memory ? ShmListener::affordable_channels() : 0);
    loop_ = loop_thread_.emplace(*link_).loop();
    const char* const loopback = bound_.is_ipv6() ? "::1" : "127.0.0.1";
    address_ = Address{bound_.is_wildcard() ? loopback : bound_.host, bound_.port}.to_string();
  }

  void serve_metrics(const Address& listen) {
    const auto page = [this] {
      if (!restored_) throw unavailable("the owner is starting");
      return exposition(run_on(*loop_, [this] { return dispatcher_->scrape(); }).get(kScrapeTime));
    };
    const auto is_ready = [this] {
      if (!ready_ || !host_->map.is_replicated()) return ready_.load();
      const Future<bool> is_complete = run_on(*loop_, [this] { return dispatcher_->copies().is_complete(); });
      return is_complete.wait_for(kScrapeTime) && is_complete.error() == nullptr && is_complete.get();
    };
    metrics_url_ = metrics_.emplace(listen, MetricsPort::Source{page, is_ready}).url();
  }

  const ProcessStamp stamp_;
  const LogSink log_;
  const std::shared_ptr<Keyring> keyring_;
  Address bound_;
  std::string address_;
  std::string metrics_url_;
  std::atomic<bool> restored_ = false;
  std::atomic<bool> ready_ = false;
  std::mutex closing_;
  std::optional<ClaimedGpus> claimed_;

  std::optional<ShmListener> link_;
  std::optional<LoopThread> loop_thread_;
  std::shared_ptr<Loop> loop_;
  std::shared_ptr<ThreadPool> workers_;
  std::shared_ptr<ThreadPool> disk_thread_;
  std::shared_ptr<ThreadPool> journal_thread_;
  std::shared_ptr<ThreadPool> store_thread_;
  std::shared_ptr<Requester> peers_;
  std::optional<Pulse> pulse_;
  std::shared_ptr<Host> host_;
  std::optional<Dispatcher> dispatcher_;
  std::optional<Client> client_;
  std::optional<MetricsPort> metrics_;
  std::thread peer_check_;
};

Owner::Owner(OwnerOptions options) : running_(std::make_unique<Running>(std::move(options))) {}

Owner::~Owner() {
  if (running_->stamp_.inherited()) {
    [[maybe_unused]] const Running* const abandoned = running_.release();
    return;
  }
  const InterruptScope undisturbed(nullptr);
  ThreadState::current().require_may_wait();
  try {
    close();
  } catch (const Error&) {
    // The last checkpoint failed, which is in the log.
  }
}

const std::string& Owner::name() const { return running_->host_->name(); }
const std::string& Owner::address() const { return running_->address_; }
std::string Owner::metrics_url() const { return running_->metrics_url_; }
const Client& Owner::client() const { return *running_->client_; }

RRef Owner::host(Hosted object, Site site) const {
  if (!object.type || !object.instance) throw invalid_argument("host() takes an instance with its class");
  Holder& holder = *state_of(client())->holder;
  holder.requester().require_open();
  return take_result(holder.local()->host(std::move(object), site));
}

void Owner::reload_keys() { running_->reload_keys(); }
void Owner::close(Duration grace) { running_->close(grace); }

}  // namespace tensorhold
