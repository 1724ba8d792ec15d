#include <algorithm>
#include <bitset>

#include "client/catalog/named.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "protocol/specs/set_spec.h"
#include "sim/storm.h"

namespace tensorhold::sim {
namespace {

// Push number n adds 1 to every element whose index is n modulo kPushMarks. So the weights say which pushes
// were applied, how often, and whether whole. Each creator starts them at a base of its own.
constexpr std::int64_t kPushMarks = 64;
constexpr float kBaseStep = 1000;
constexpr int kPushOperations = 60;
const char* const kName = "weights";

using Marks = std::bitset<kPushMarks>;

struct Reading {
  int base = 0;
  Marks marks;
};

Reading read_marks(std::span<const float> weights) {
  Reading reading{static_cast<int>(weights[0] / kBaseStep), {}};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float count = weights[i] - static_cast<float>(reading.base) * kBaseStep;
    if (count != 0 && count != 1) {
      throw Violation("a push was applied twice, or two creators' values are mixed");
    }
    if (i < kPushMarks) reading.marks[i] = count == 1;
    if (reading.marks[i % kPushMarks] != (count == 1)) throw Violation("a push was applied in part");
  }
  return reading;
}

class PushProgram {
 public:
  explicit PushProgram(std::uint64_t seed)
      : parts_(seed % 2 == 0 ? 2 : 1),
        world_({.seed = seed, .min_shard_bytes = parts_ == 2 ? kPushMarks : kMinShardBytes}) {
    world_.after_each_step = [this] { watch_owners(); };
  }

  Coverage run() {
    for (int i = 0; i < kPushOperations; ++i) {
      storm_.advance();
      Process* client = storm_.pick_client();
      if (client != nullptr) storm_.track(handles_.contains(client) ? push(*client) : open(*client));
    }
    storm_.pass();
    // For pushes that were given up, and for the leases of the dead, which a late duplicate renews.
    world_.run_for(7s);
    check_outcomes();

    const Future<> dropped = drop_name(state_of(world_.start_client("janitor").client())->holder, kName, {});
    world_.await(completion_of(dropped));
    world_.close_and_expect_empty();
    return storm_.coverage();
  }

 private:
  struct Push {
    const Process* client = nullptr;
    std::uint64_t generation = 0;
    Future<Tensors> result;
  };
  struct Seen {
    std::uint64_t version = 0;
    Reading reading;
    const Process* owner = nullptr;
  };

  Future<> open(Process& client) {
    const Tensor init = Tensor::of(std::vector<float>(size_, static_cast<float>(++creators_) * kBaseStep));
    const ParameterOptions options{.optimizer = Sum(), .timeout = storm_.pick_timeout()};
    return open_set(state_of(client.client())->holder, kName, Tensors{{"", init}}, options)
        .then(
            [this, &client](const Future<ParameterSet>& opened) { handles_.emplace(&client, opened.get()); });
  }

  Future<> push(Process& client) {
    const auto number = std::ssize(pushes_);
    std::vector<float> gradient(size_);
    for (std::int64_t i = number; i < size_; i += kPushMarks) gradient[i] = 1;
    const ParameterSet set = handles_.at(&client);
    pushes_.push_back(
        {&client, set.generation(),
         set.push_pull_async({{"", Tensor::of(gradient)}}, {.timeout = storm_.pick_timeout()})});
    return pushes_.back().result.then([this, &client](const Future<Tensors>& done) {
      const Error* error = done.error();
      if (error == nullptr) return ready_future();
      if (!client.alive() || (error->code() != Code::kOwnerLost && error->code() != Code::kNotFound)) {
        throw *error;
      }
      // As a program would: start over with a set that is whole.
      handles_.erase(&client);
      if (error->code() == Code::kNotFound) throw *error;
      return drop_name(state_of(client.client())->holder, kName, 5s).then([error = *error](const Future<>&) {
        throw error;
      });
    });
  }

  // Reads each part straight from its owner whenever it has changed.
  void watch_owners() {
    for (MemberIndex index = 0; index < world_.owner_count(); ++index) {
      if (!world_.owner(index).alive()) continue;
      for (const auto& [set, entry] : world_.owner(index).shards().entries()) {
        if (!entry->set) continue;
        const auto [seen, is_new] = seen_.try_emplace({set.generation, world_.owner(index).name()});
        if (is_new || seen->second.version != entry->set->version()) {
          on_change(seen->second, *entry->set, index);
        }
      }
    }
  }

  void on_change(Seen& seen, SetShard& part, MemberIndex owner) {
    const auto& slices = part.spec().slices;
    const auto slice = static_cast<std::uint32_t>(
        std::ranges::find(slices, owner, &SetSpec::Slice::partition) - slices.begin());
    const Payload payload = part.read({{slice, DType::kFloat32}});
    const Buffer bytes = payload.read(0, payload.bytes(), pool_);
    const Reading reading =
        read_marks({reinterpret_cast<const float*>(bytes.bytes.data()), bytes.bytes.size() / sizeof(float)});

    if (reading.marks.count() != part.version()) {
      throw Violation("the version is not the number of pushes applied");
    }
    for (std::size_t later = 0; later < pushes_.size(); ++later) {
      for (std::size_t earlier = 0; seen.reading.marks[later] && earlier < later; ++earlier) {
        if (pushes_[earlier].client == pushes_[later].client && reading.marks[earlier] &&
            !seen.reading.marks[earlier]) {
          throw Violation("one client's pushes were applied out of order");
        }
      }
    }
    seen = {part.version(), reading, &world_.owner(owner)};
  }

  void check_outcomes() const {
    for (std::size_t number = 0; number < pushes_.size(); ++number) {
      const Push& push = pushes_[number];
      const Error* error = push.result.error();
      int parts = 0;
      std::set<bool> found;
      // The owners keep everything in memory, so one that has died may have taken a decision with it. And a
      // drop may reach a shard before the decision does.
      const bool is_whole = std::ranges::all_of(seen_, [&push](const auto& part) {
        return part.first.first != push.generation ||
               (part.second.owner->alive() &&
                part.second.owner->shards().entries().contains({kName, push.generation}));
      });
      for (const auto& [key, seen] : seen_) {
        const bool applied = seen.reading.marks[number];
        if (key.first != push.generation) {
          if (applied) throw Violation("a push reached another generation of the set");
          continue;
        }
        ++parts;
        found.insert(applied);
        const Outcome told = error != nullptr ? error->details().outcomes.at(key.second) : Outcome::kRan;
        if (told != Outcome::kUnknown && (applied || is_whole || parts_ == 1) &&
            applied != (told == Outcome::kRan)) {
          throw Violation(fmt::format("push {} is said to be {} on {}, and that is false", number,
                                      name_of(told), key.second));
        }
      }
      if (is_whole && found.size() > 1) throw Violation("a push was applied on one owner only");
      if (parts != parts_) throw Violation("a client opened a set that was not whole");
      if (error == nullptr) check_pulled(number, push.result.get().at(0).second.values<float>());
    }
  }

  // What a push_pull gives is the version that its own push made.
  void check_pulled(std::size_t number, std::span<const float> weights) const {
    const std::size_t share = weights.size() / parts_;
    for (int part = 0; part < parts_; ++part) {
      const Reading reading = read_marks(weights.subspan(part * share, share));
      if (!std::ranges::equal(weights.first(share), weights.subspan(part * share, share)))
        throw Violation("a pull is of two versions");
      for (std::size_t other = 0; other < pushes_.size(); ++other) {
        const Push& push = pushes_[other];
        if (push.client != pushes_[number].client || push.generation != pushes_[number].generation) continue;
        if (other > number ? reading.marks[other] : push.result.error() == nullptr && !reading.marks[other]) {
          throw Violation("a pull saw its client's pushes out of order");
        }
      }
    }
  }

  const int parts_;
  const std::int64_t size_ = 2 * kPushMarks;
  BufferPool pool_;
  int creators_ = 0;
  std::map<const Process*, ParameterSet> handles_;
  std::vector<Push> pushes_;
  std::map<std::pair<std::uint64_t, std::string>, Seen> seen_;  // by generation and owner

  World world_;
  Storm storm_{world_};
};

}  // namespace

Coverage run_pushes(std::uint64_t seed) { return PushProgram(seed).run(); }

}  // namespace tensorhold::sim
