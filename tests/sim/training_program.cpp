#include <algorithm>

#include "client/catalog/named.h"
#include "client/publications/snapshots.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/storm.h"

namespace tensorhold::sim {
namespace {

// Operation number n marks place n of whatever it writes, so the values say which were applied, how often,
// and with which others.
constexpr std::int64_t kMarks = 64;
constexpr int kOperations = 60;
constexpr std::int64_t kIds = 6;

Tensor marked(std::int64_t rows, std::int64_t mark, float value) {
  Tensor tensor = Tensor::zeros({rows, kMarks});
  for (std::int64_t row = 0; row < rows; ++row) tensor.mutable_values<float>()[row * kMarks + mark] = value;
  return tensor;
}

Outcome outcome_of(const Future<>& done) {
  return done.error() != nullptr ? done.error()->outcome() : Outcome::kRan;
}

// Trains a synchronous set and a table, and publishes, all at once.
class TrainingProgram {
 public:
  explicit TrainingProgram(std::uint64_t seed) : world_({.seed = seed}) {}

  Coverage run() {
    for (int i = 0; i < kOperations; ++i) {
      storm_.advance();
      if (Process* client = storm_.pick_client()) storm_.track(act(*client, i));
    }
    storm_.pass();
    if (violation_ != nullptr) throw Violation(fmt::format("a reader got {}", violation_));
    world_.run_for(5s);
    Process& janitor = world_.start_client("janitor");
    check_rounds(janitor);
    check_table(janitor);
    for (const char* name : {"dense", "rows", "policy"}) {
      world_.await(completion_of(drop_name(state_of(janitor.client())->holder, name, {})));
    }
    trainers_.clear();
    world_.run_for(11s);  // for a sweep, which the owners cannot make once their requesters are closed
    world_.close_and_expect_empty();
    return storm_.coverage();
  }

 private:
  struct Trainer {
    std::optional<ParameterSet> set;
    std::optional<Table> table;
    Incarnation seen_in = 0;  // the home's, when it last asked for a version that it got
    std::int64_t seen = 0;
  };
  struct Push {
    std::int64_t mark = 0;
    std::uint64_t generation = 0;
    const Process* client = nullptr;
    std::uint64_t basis = 0;
    Future<> done;
  };

  Future<> act(Process& client, std::int64_t mark) {
    Trainer& trainer = trainers_[&client];
    switch (world_.below(4)) {
      case 0:
        return trainer.table ? push_rows(trainer, mark) : open_rows(client, trainer);
      case 1:
        return world_.chance(0.5) ? publish(client, mark) : read(client, trainer);
      default:
        return trainer.set ? step(client, trainer, mark) : open_dense(client, trainer);
    }
  }

  // --- Rounds ---

  static Future<ParameterSet> dense(Process& client, std::optional<Tensors> init) {
    return open_set(state_of(client.client())->holder, "dense", std::move(init),
                    {.optimizer = Sum(), .consistency = Sync{2, 1, 300ms}});
  }

  static Future<> open_dense(Process& client, Trainer& trainer) {
    return dense(client, Tensors{{"", marked(1, 0, 0)}}).then([&trainer](const Future<ParameterSet>& opened) {
      trainer.set = opened.get();
    });
  }

  Future<> step(Process& client, const Trainer& trainer, std::int64_t mark) {
    const ParameterSet set = *trainer.set;
    steps_.push_back({mark, set.generation(), &client, set.version(),
                      set.push_async({{"", marked(1, mark, 2)}}, storm_.pick_timeout())});
    // Nothing but a second worker ends the first round, so this pull may well time out.
    const Future<Tensors> pulled = set.pull_async({.timeout = 5s});
    return steps_.back().done.then([pulled, set](const Future<>& pushed) {
      if (pushed.error() != nullptr && pushed.error()->code() == Code::kStale) return completion_of(pulled);
      pushed.get();
      return pulled.then([set](const Future<Tensors>& done) {
        if (done.error() != nullptr && done.error()->code() == Code::kTimeout && set.version() == 0) return;
        done.get();
      });
    });
  }

  void check_rounds(Process& janitor) {
    const Future<ParameterSet> opened = dense(janitor, std::nullopt);
    world_.await(completion_of(opened));
    if (opened.error() != nullptr) return;  // its home crashed
    const Tensors pulled = world_.await(opened.get().pull_async());
    const std::span<const float> weights = pulled.at(0).second.values<float>();

    std::map<std::uint64_t, std::map<const Process*, float>> rounds;
    for (const Push& push : steps_) {
      const bool ours = push.generation == opened.get().generation();
      const Outcome told = ours ? outcome_of(push.done) : Outcome::kNotRun;
      const bool applied = weights[push.mark] != 0;
      if (told == Outcome::kNotRun && applied) throw Violation("a gradient that was refused is in a round");
      if (told == Outcome::kRan && !applied && push.basis < opened.get().version())
        throw Violation("a counted gradient was lost");
      if (applied && !rounds[push.basis].emplace(push.client, weights[push.mark]).second) {
        throw Violation("a worker has two gradients in one round");
      }
    }
    if (rounds.size() != opened.get().version()) throw Violation("a round took gradients of another version");
    for (const auto& [basis, shares] : rounds) {
      for (const auto& [client, share] : shares) {
        if (share * static_cast<float>(shares.size()) != 2)
          throw Violation("a step is not the mean of its round");
      }
    }
  }

  // --- Tables ---

  static Future<> open_rows(Process& client, Trainer& trainer) {
    return open_table(state_of(client.client())->holder, "rows", {kMarks, Zeros(), Sum()})
        .then([&trainer](const Future<Table>& opened) { trainer.table = opened.get(); });
  }

  Future<> push_rows(const Trainer& trainer, std::int64_t mark) {
    const Future<> done = trainer.table->push_async(ids_, marked(kIds, mark, 1), storm_.pick_timeout());
    return row_pushes_.emplace_back(Push{mark, trainer.table->generation(), nullptr, 0, done}).done;
  }

  void check_table(Process& janitor) {
    const Future<Table> opened = open_table(state_of(janitor.client())->holder, "rows", {});
    const Future<Tensor> pulled =
        opened.then([this](const Future<Table>& table) { return table.get().pull_async(ids_); });
    world_.await(completion_of(pulled));
    if (pulled.error() != nullptr) return;  // an owner crashed
    const ClusterMap& map = janitor.holder().map();
    for (const Push& push : row_pushes_) {
      std::map<std::string, float> by_owner;
      for (std::int64_t id = 0; id < kIds; ++id) {
        const std::string& owner = map.head_name(map.partitions().partition_of_row(id));
        const float count = pulled.get().values<float>()[id * kMarks + push.mark];
        if (count > 1 || by_owner.try_emplace(owner, count).first->second != count)
          throw Violation("rows were pushed twice, or in part");
        Outcome told =
            push.done.error() != nullptr ? push.done.error()->details().outcomes.at(owner) : Outcome::kRan;
        if (push.generation != opened.get().generation()) told = Outcome::kNotRun;
        if (told != Outcome::kUnknown && (count == 1) != (told == Outcome::kRan))
          throw Violation("a push of rows has a false outcome");
      }
    }
  }

  // --- Publications ---

  Future<> publish(Process& client, std::int64_t mark) {
    const Tensors tensors = {{"a", marked(2, mark, 1)}, {"b", marked(2, mark, 1)}};
    return client.client()
        .publish_async("policy", tensors, {.timeout = storm_.pick_timeout()})
        .then([](const auto& done) { done.get(); });
  }

  Incarnation home_incarnation(const Process& client) {
    return world_.owner(client.holder().map().partitions().home_of("policy")).incarnation();
  }

  Future<> read(Process& client, Trainer& trainer) {
    const std::int64_t seen = trainer.seen;
    const Incarnation seen_in = trainer.seen_in;
    const Incarnation asked_in = home_incarnation(client);
    return start_latest(*state_of(client.client()), "policy", {seen, 0s}, {})
        .then([this, seen, seen_in, asked_in, &client, &trainer](const auto& found) {
          const std::optional<Snapshot>& snapshot = found.get();
          if (!snapshot) return ready_future();
          // The home keeps nothing across a restart, so its numbers may then start again.
          if (snapshot->version() <= seen && seen_in == home_incarnation(client))
            violation_ = "a version that is not newer";
          trainer.seen_in = asked_in;
          trainer.seen = snapshot->version();
          // Two requests, between which other versions come and go.
          return snapshot->pull_async({.keys = {{"a"}}}).then([this, snapshot](const Future<Tensors>& first) {
            return snapshot->pull_async({.keys = {{"b"}}})
                .then([this, a = first.get().at(0).second](const Future<Tensors>& second) {
                  if (!std::ranges::equal(a.values<float>(), second.get().at(0).second.values<float>()))
                    violation_ = "two versions mixed";
                });
          });
        });
  }

  const Tensor ids_ = Tensor::of<std::int64_t>({0, 1, 2, 3, 4, 5});
  std::map<const Process*, Trainer> trainers_;
  std::vector<Push> steps_;
  std::vector<Push> row_pushes_;
  const char* violation_ = nullptr;  // seen in a continuation, where throwing would only fail the operation
  World world_;
  Storm storm_{world_};
};

}  // namespace

Coverage run_training(std::uint64_t seed) { return TrainingProgram(seed).run(); }

}  // namespace tensorhold::sim
