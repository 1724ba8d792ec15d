// Makes every kind of entry, in any order and under any limits. The world compares each head with its twin.
#include <algorithm>
#include <numeric>

#include "client/catalog/named.h"
#include "client/sets/set_state.h"
#include "client/state.h"
#include "client/tables/table_state.h"
#include "core/internals.h"
#include "sim/programs.h"
#include "sim/world.h"

namespace tensorhold::sim {
namespace {

class TwinProgram {
 public:
  explicit TwinProgram(std::uint64_t seed)
      : world_({.seed = seed, .owners = 1, .durable = true, .page_bytes = 512}) {}

  Coverage run() {
    for (int step = 0; step < kSteps; ++step) {
      const Future<> done = act();
      // Often the next request is sent before this one has run, and sometimes timers come between.
      if (world_.chance(0.5)) world_.await(completion_of(done));
      if (world_.chance(0.1)) world_.run_for(world_.up_to(2s));
      started_.push_back(done);
      if (world_.chance(0.2)) world_.compare_twins();
    }
    world_.await(when_all(started_));
    world_.compare_twins();
    Coverage coverage;
    for (const Future<>& done : started_) ++(done.error() == nullptr ? coverage.succeeded : coverage.failed);
    return coverage;
  }

 private:
  static constexpr int kSteps = 60;
  static constexpr std::int64_t kDim = 3;
  static constexpr std::size_t kIds = 24;

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[world_.below(choices.size())];
  }

  Tensor noise(const Shape& shape, DType dtype = DType::kFloat32) {
    const Tensor tensor = Tensor::empty(shape, DType::kFloat32);
    for (float& value : tensor.mutable_values<float>())
      value = static_cast<float>(world_.below(2001)) / 997 - 1;
    return tensor.cast(dtype);
  }

  Tensor some_ids() {
    std::vector<std::int64_t> ids;
    for (std::int64_t id = 0; std::cmp_less(id, kIds); ++id) {
      if (world_.chance(0.25)) ids.push_back(id);
    }
    return Tensor::of(ids);
  }

  Tensors weights() { return {{"a", noise({7})}, {"b", noise({2, 3}, DType::kFloat64)}}; }

  ParameterSet open_weights(Process& client) {
    return world_.await(open_set(state_of(client.client())->holder, "w", weights(), set_options_));
  }

  Table open_rows() {
    const TableOptions options{
        .dim = kDim,
        .init = Normal{0.1, 7},
        .optimizer = one_of<Optimizer>({SGD(), Adagrad(), AdamW(), RowwiseAdagrad(), FTRL{.lr_power = -0.3}}),
        .admit_after = one_of<std::int64_t>({1, 3}),
        .ttl = one_of<std::optional<Duration>>({std::nullopt, 1s}),
        .max_rows = one_of<std::optional<std::int64_t>>({std::nullopt, 9}),
        .dtype = one_of({DType::kFloat32, DType::kBFloat16, DType::kFloat16}),
        .evict = one_of({Eviction::kLru, Eviction::kLfu})};
    return world_.await(open_table(state_of(alice_.client())->holder, "rows", options));
  }

  Future<> send(Operation operation, Payload payload = {}) {
    Submission submission{.operation = std::move(operation), .payload = std::move(payload)};
    return alice_.holder().router().submit(0, std::move(submission)).response.then([](const auto& done) {
      done.get();
    });
  }

  Future<> act() {
    switch (world_.below(8)) {
      case 0:
      case 1:
        return train_weights();
      case 2:
        return configure();
      case 3:
        return upset();
      default:
        return use_rows();
    }
  }

  Future<> train_weights() {
    const ParameterSet& set = world_.chance(0.5) ? hers_ : his_;
    const PushOptions options{.settings = {{"lr", one_of({0.1, 0.003})}}};
    return set.push_pull_async(weights(), {.timeout = 3s}, options).then([](const auto& done) {
      done.get();
    });
  }

  Future<> use_rows() {
    const Tensor ids = some_ids();
    const Tensor rows = noise({ids.size(), kDim});
    if (world_.chance(0.1)) return send(op::Changes{.table = state_of(table_)->id, .all = true});
    if (world_.chance(0.4)) return table_.push_async(ids, rows);
    if (world_.chance(0.7)) {
      return table_.pull_async(ids, {.create = world_.chance(0.8)}).then([](const auto& done) {
        done.get();
      });
    }
    const auto action = one_of({op::Rows::Action::kAssign, op::Rows::Action::kRemove});
    Payload payload;
    payload.add(ids);
    if (action == op::Rows::Action::kAssign) payload.add(rows);
    return send(op::Rows{action, {{state_of(table_)->id, ids.size()}}}, std::move(payload));
  }

  Future<> configure() {
    if (world_.chance(0.3))
      return send(op::Configure{state_of(hers_)->id, {{"weight_decay", one_of({0.0, 0.01})}}});
    constexpr double kNone = std::numeric_limits<double>::infinity();
    const auto change = one_of<Optimizer::Settings>({{{"ttl", one_of({0.3, 2.0, kNone})}},
                                                     {{"max_rows", one_of({4.0, 12.0, kNone})}},
                                                     {{"admit_after", one_of({1.0, 2.0})}}});
    return send(op::Configure{state_of(table_)->id, change});
  }

  // What replaces or removes a whole object, or a worker.
  Future<> upset() {
    using enum op::Checkpoint::Action;
    switch (world_.below(6)) {
      case 0:
        return alice_.client().publish_async("policy", weights()).then([](const auto& done) { done.get(); });
      case 1:
        return send(op::Leave{state_of(hers_)->id});
      case 2:
        return send(op::Checkpoint{kCreate, "tag", ++checkpoints_});
      case 3:
        return send(op::Checkpoint{kRestore, "tag", checkpoints_, {"w"}, {hers_.generation()}});
      case 4:
        world_.await(drop_name(state_of(alice_.client())->holder, "rows", {}));
        table_ = open_rows();
        return ready_future();
      default:
        if (world_.chance(0.5) && !world_.stop_owner(0)) throw Violation("a stop failed");
        if (world_.owner(0).alive()) world_.owner(0).crash();
        world_.restart_owner(0, World::Power::kKept);
        return ready_future();
    }
  }

  World world_;
  Process& alice_ = world_.start_client("alice");
  Process& bob_ = world_.start_client("bob");
  const ParameterOptions set_options_{
      .optimizer =
          one_of<Optimizer>({SGD{.lr = 0.1, .momentum = 0.9}, Adam(), AdamW(), Adagrad(), RMSprop()}),
      .consistency = one_of<Consistency>({Async(), Sync{2, 1, 300ms}, Bounded{1}})};
  const ParameterSet hers_ = open_weights(alice_);
  const ParameterSet his_ = open_weights(bob_);
  Table table_ = open_rows();
  std::uint64_t checkpoints_ = 0;
  std::vector<Future<>> started_;
};

}  // namespace

Coverage run_twins(std::uint64_t seed) { return TwinProgram(seed).run(); }

}  // namespace tensorhold::sim
