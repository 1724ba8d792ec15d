// Nobody pushes while the owner is saved, and yet time would change it: a grace ends, a lease runs out, a
// worker from before a restart is given up, or rows expire.
#include <numeric>

#include "client/catalog/named.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/programs.h"
#include "sim/world.h"

namespace tensorhold::sim {
namespace {

class TimerProgram {
 public:
  explicit TimerProgram(std::uint64_t seed)
      : world_({.seed = seed,
                .owners = 1,
                .lease_ttl = kDelay,
                .durable = true,
                .journal = JournalMode::kOff,
                .page_bytes = 48,
                .disk_slowness = 40ms}) {}

  Coverage run() {
    const ParameterSet hers = open(alice_);
    const ParameterSet his = open(bob_);
    for (int round = 0; round < kFullRounds; ++round) {
      for (const ParameterSet* set : {&hers, &his}) await(set->push_async(ones()));
      for (const ParameterSet* set : {&hers, &his}) await(set->pull_async());
    }
    if (cause_ != Cause::kGrace) bob_.crash();
    if (cause_ == Cause::kAbsence) restart();
    await(hers.push_async(ones()));
    store_rows();

    world_.run_for(kDelay - world_.up_to(1s));
    world_.chance(0.5) ? check_stop(hers) : check_request();
    return coverage_;
  }

 private:
  enum class Cause : std::uint8_t { kGrace, kDeath, kAbsence };

  static constexpr Duration kDelay = 2s;  // of each timer
  static constexpr int kFullRounds = 5;
  static constexpr std::size_t kExpiringRows = 8;

  template <class T>
  T await(const Future<T>& future) {
    ++coverage_.succeeded;
    return world_.await(future);
  }

  static Tensors ones() {
    const Tensor values = Tensor::of(std::vector<float>(20, 1));
    return {{"a", values}, {"b", values}, {"c", values}};
  }

  ParameterSet open(Process& client) {
    const Sync rounds{2, 1, cause_ == Cause::kGrace ? std::optional(kDelay) : std::nullopt};
    return await(open_set(state_of(client.client())->holder, "w", ones(),
                          {.optimizer = Sum(), .consistency = rounds}));
  }

  void store_rows() {
    std::vector<std::int64_t> ids(kExpiringRows);
    std::iota(ids.begin(), ids.end(), 0);
    const Table table = await(
        open_table(state_of(alice_.client())->holder, "rows", {.dim = 1, .init = Zeros(), .ttl = kDelay}));
    await(table.pull_async(Tensor::of(ids)));
  }

  void restart() {
    if (!world_.stop_owner(0)) throw Violation("a stop failed");
    world_.restart_owner(0);
  }

  void expect_steps(const ParameterSet& set, std::uint64_t steps, const char* when) {
    for (const auto& [key, tensor] : await(set.pull_async())) {
      for (const float value : tensor.values<float>()) {
        if (value == static_cast<float>(1 + steps)) continue;
        throw Violation(fmt::format("{}, '{}' has {} and should have {}", when, key, value, 1 + steps));
      }
    }
  }

  void check_stop(const ParameterSet& hers) {
    restart();
    if (world_.owner(0).partition().lineage().rolled_back != 0)
      throw Violation("something is lost after a clean stop");
    const std::size_t rows = world_.owner(0).shards().entries().begin()->second->table->size();
    if (rows != 0 && rows != kExpiringRows) throw Violation("rows aged while they were saved");
    expect_steps(hers, kFullRounds + 1, "after a clean stop");
  }

  void check_request() {
    await(alice_.holder().router().submit(0, {op::Checkpoint{.id = 1}}).response);
    world_.owner(0).crash();
    world_.restart_owner(0);
    const std::uint64_t version = world_.owner(0).shards().entries().rbegin()->second->usage().version;
    expect_steps(open(world_.start_client("carol", [](const Error&) {})), version,
                 "in a checkpoint with pushes paused");
  }

  World world_;
  const Cause cause_ = static_cast<Cause>(world_.below(3));
  Process& alice_ = world_.start_client("alice");
  Process& bob_ = world_.start_client("bob");
  Coverage coverage_;
};

}  // namespace

Coverage run_timers(std::uint64_t seed) { return TimerProgram(seed).run(); }

}  // namespace tensorhold::sim
