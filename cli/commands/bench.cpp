// psctl bench: what a C++ program on this machine would get from the cluster as it is now.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <deque>
#include <random>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "core/fail.h"
#include "core/process.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

struct BenchOptions {
  Duration span = std::chrono::seconds(1);  // for each workload
  std::uint64_t bulk_bytes = std::uint64_t{64} << 20;
  bool shared_memory = true;
};

constexpr std::int64_t kSmallFloats = 16;
constexpr std::size_t kInFlight = 64;
constexpr std::int64_t kIds = 4096;
constexpr std::int64_t kDim = 64;
constexpr std::int64_t kTableRows = 100'000;

std::atomic<bool> interrupted = false;

// The objects that are measured on, which are dropped however the measuring ends.
class Scratch {
 public:
  explicit Scratch(Client client) : client_(std::move(client)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (const std::string& name : names_) {
      try {
        client_.drop(name);
      } catch (const Error& error) {
        if (error.code() != Code::kNotFound)
          fmt::print(stderr, "psctl: '{}' is left; remove it: {}\n", name, error.what());
      }
    }
  }

  const std::string& name(std::string_view what) {
    return names_.emplace_back(fmt::format("{}-{}", prefix_, what));
  }

  // Before anything is made, since only an admin could remove it.
  void require_right_to_drop() const {
    try {
      client_.drop(prefix_);
    } catch (const Error& error) {
      if (error.code() == Code::kPermissionDenied)
        throw permission_denied("bench makes and drops objects, so it takes an admin's key");
      if (error.code() != Code::kNotFound) throw;
    }
  }

 private:
  Client client_;
  std::string prefix_ = fmt::format("psctl-bench-{:08x}", static_cast<std::uint32_t>(random_id()));
  std::deque<std::string> names_;
};

class Meter {
 public:
  explicit Meter(Duration span) : span_(span) {}

  // `step` does one operation, which moves `bytes`. With several in flight its time is no latency.
  template <class F>
  void measure(std::string workload, std::uint64_t bytes, bool is_latency, F step) {
    step();
    std::vector<Duration> times;
    const Time start = Time::clock::now();
    Time now = start;
    while (now - start < span_) {
      if (interrupted) throw already_closed("interrupted");
      step();
      const Time before = std::exchange(now, Time::clock::now());
      times.push_back(now - before);
    }
    std::ranges::sort(times);
    const double rate = static_cast<double>(times.size()) / to_seconds(now - start);
    const auto quantile = [&](std::size_t percent) {
      return is_latency ? Value(to_seconds(times[times.size() * percent / 100])) : Value();
    };
    rows.emplace_back(Dict{{"workload", std::move(workload)},
                           {"per_second", std::llround(rate)},
                           {"bytes_per_second", std::llround(rate * static_cast<double>(bytes))},
                           {"median_seconds", quantile(50)},
                           {"p99_seconds", quantile(99)}});
  }

  List rows;

 private:
  Duration span_;
};

void measure_small(const Client& client, const std::vector<std::string>& owners, Scratch& scratch,
                   Meter& meter) {
  const Tensor small = Tensor::zeros({kSmallFloats});
  for (const std::string& owner : owners) {
    meter.measure("call " + owner, small.bytes(), true, [&] { client.call(owner, "identity", {small}); });
  }
  const ParameterSet set = client.parameters(scratch.name("small"), {{"", small}});
  meter.measure("pull 16 floats", small.bytes(), true, [&] { set.pull(); });
  std::deque<Future<Tensors>> pending;
  meter.measure("pull 16 floats, 64 in flight", small.bytes(), false, [&] {
    while (pending.size() < kInFlight) pending.push_back(set.pull_async());
    pending.front().get();
    pending.pop_front();
  });
  client.flush();
}

void measure_bulk(const Client& client, Scratch& scratch, Meter& meter, std::uint64_t bytes) {
  const Tensor values = client.empty({static_cast<std::int64_t>(bytes / sizeof(float))});
  std::ranges::fill(values.mutable_values<float>(), 1);
  const Tensors bare = {{"", values}};
  const ParameterSet set = client.parameters(scratch.name("large"), bare, {.optimizer = SGD()});
  meter.measure("push " + human_bytes(bytes) + " with SGD", values.bytes(), true, [&] { set.push(bare); });
  meter.measure("pull " + human_bytes(bytes), values.bytes(), true, [&] { set.pull({.out = bare}); });
}

void measure_table(const Client& client, Scratch& scratch, Meter& meter) {
  const Table table =
      client.table(scratch.name("table"), {.dim = kDim, .init = Zeros(), .optimizer = Adagrad()});
  const Tensor ids = Tensor::empty({kIds}, DType::kInt64);
  const Tensor rows = Tensor::zeros({kIds, kDim});
  std::minstd_rand random;
  const auto pull = [&] {
    std::ranges::generate(ids.mutable_values<std::int64_t>(), [&] { return random() % kTableRows; });
    table.pull(ids, {.out = rows});
  };
  meter.measure("pull 4096 rows", rows.bytes(), true, pull);
  meter.measure("pull 4096 rows, push with Adagrad", 2 * rows.bytes(), true, [&] {
    pull();
    table.push(ids, rows);
  });
}

Findings bench(ClusterView& cluster, const BenchOptions& options) {
  cluster.require_all("nothing was measured");
  ClientOptions patient = cluster.patient_client();
  patient.shared_memory = options.shared_memory;
  const Client client = connect(cluster.connection().address, patient);
  Scratch scratch(client);
  scratch.require_right_to_drop();
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int caught) {
      interrupted = true;
      std::signal(caught, SIG_DFL);
    });
  }
  Meter meter(options.span);
  measure_small(client, cluster.healthy(), scratch, meter);
  measure_bulk(client, scratch, meter, options.bulk_bytes);
  measure_table(client, scratch, meter);
  return {{.columns = {{"workload", "WORKLOAD"},
                       {"per_second", "PER-SECOND", Unit::kCount},
                       {"bytes_per_second", "BYTES/S", Unit::kBytes},
                       {"median_seconds", "MEDIAN", Unit::kSeconds},
                       {"p99_seconds", "P99", Unit::kSeconds}},
           .rows = std::move(meter.rows)}};
}

}  // namespace

void declare_bench(Command psctl) {
  const Command command =
      psctl.add_command("bench", "Measure the cluster from this machine, on objects of its own",
                        "psctl bench --seconds 2 --size 256MiB");
  BenchOptions& out = runs(command, bench);
  command.add_option("--seconds", "N", "For each workload [1]",
                     [&](const std::string& text) { out.span = some_time(text); });
  command.add_option("--size", "SIZE", "Of the large set [64MiB]", [&](const std::string& text) {
    out.bulk_bytes = parse_bytes(text);
    if (out.bulk_bytes < sizeof(float)) throw invalid_argument("must be at least 4 bytes");
  });
  command.add_switch("!--no-shared-memory", "Use TCP, also for owners on this host", out.shared_memory);
}

}  // namespace tensorhold::cli
