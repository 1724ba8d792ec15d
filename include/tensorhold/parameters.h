// Parameter sets: named tensors, sliced over the owners, with one optimizer.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/consistency.h"
#include "tensorhold/future.h"
#include "tensorhold/object_state.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/tensor.h"
#include "tensorhold/time.h"

namespace tensorhold {

using Metadata = std::map<std::string, std::string>;

struct ParameterOptions {
  std::optional<Optimizer> optimizer;  // without one there is no push, only assign
  std::vector<std::string> frozen;     // keys that the optimizer leaves alone
  std::vector<std::string> no_decay;   // keys without weight decay
  Device device;                       // where each owner keeps its part; the host matches any that exists
  Timeout timeout;
  std::optional<Consistency> consistency;  // default: Async for a new set, and any for one that exists
  Metadata metadata;                       // text that a new set keeps, and `psctl export` writes
};

struct PullOptions {
  // Tensors to fill, with any strides; only their keys are pulled. Their content is undefined after
  // an error. Those of float keys may be of any float dtype.
  std::optional<Tensors> out;
  std::optional<DType> dtype;                    // a float dtype for the float keys to travel and arrive in
  std::optional<std::vector<std::string>> keys;  // default: all
  Timeout timeout;
};

struct ParamGroup {
  std::vector<std::string> keys;
  Optimizer::Settings settings;
};

struct PushOptions {
  // Tunables for this step alone, such as {{"lr", 0.01}}. A Sync round takes those of its first push.
  Optimizer::Settings settings;
  std::vector<ParamGroup> groups;  // their keys take these in place of `settings`

  // If false, an _async push reads the gradients later, so leave them alone until its future is complete.
  // Memory from Client::empty() is never copied, and must always be left alone.
  bool copy = true;
};

// A handle on one generation of a set: once that is dropped, the handle reaches nothing. Copies share
// their state, and are thread-safe.
//
// The `out` of an _async method must be left alone until its future is complete. No method touches a
// caller's tensors after that, even if it failed. A bad argument throws at once, and changes nothing.
//
// Tensors on a GPU are read and filled at the call's place in the current stream, which no call waits for
// on the host unless it waits for its result. So a GPU gradient that is not finite fails the future instead.
class ParameterSet {
 public:
  // If `rolled_back` differs from what it was before a pull, those weights may have been given up.
  struct Standing {
    std::uint64_t version = 0;
    double rolled_back = 0;  // when the set last went back to a checkpoint, in Unix seconds; 0 for never
  };

  struct State;
  explicit ParameterSet(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::string& name() const;
  std::vector<std::string> keys() const;
  std::vector<std::string> trainable_keys() const;  // those that take gradients
  std::uint64_t generation() const;

  // Whether this handle's initial values were the ones that won.
  bool created() const;

  // Whether it is a copy that a Mirror keeps, and so takes no other writes.
  bool is_mirror() const;

  // With the tunables as they were when this handle opened or last configured the set.
  std::optional<Optimizer> optimizer() const;
  Consistency consistency() const;

  // Optimizer steps behind this handle's last pull: the least over the owners that it asked.
  std::uint64_t version() const;

  // Asks one owner, and is no pull: it waits for no round, and leaves version() alone.
  Standing standing(Timeout timeout = {}) const;

  // Each owner's share is one version. Keys that the optimizer steps are stored as float32, unless they
  // are float64.
  Tensors pull(const PullOptions& options = {}) const;
  Future<Tensors> pull_async(const PullOptions& options = {}) const;

  // One optimizer step for the keys given. Gradients are floats of any width, and must be finite.
  void push(const Tensors& gradients, Timeout timeout = {}) const;
  void push(const Tensors& gradients, const PushOptions& options, Timeout timeout = {}) const;
  Future<> push_async(const Tensors& gradients, Timeout timeout = {}) const;
  Future<> push_async(const Tensors& gradients, const PushOptions& options, Timeout timeout = {}) const;

  // A push and a pull in one round trip. Under Async, the pull is of exactly the version that the push made.
  Tensors push_pull(const Tensors& gradients, const PullOptions& pull = {},
                    const PushOptions& push = {}) const;
  Future<Tensors> push_pull_async(const Tensors& gradients, const PullOptions& pull = {},
                                  const PushOptions& push = {}) const;

  // Overwrites the keys given, and leaves optimizer state and version alone. Trained keys must be finite.
  void assign(const Tensors& values, Timeout timeout = {}) const;

  // Changes tunables, such as {{"lr", 0.01}}, for every client. The fields of Sync and Bounded are tunables
  // too: "grace" is in seconds, and infinity gives it or "min_workers" its default.
  void configure(const Optimizer::Settings& changes, Timeout timeout = {}) const;

  // The set's whole state, and a way to put one in its place. `timeout` is for each page.
  StateDump dump(Timeout timeout = {}) const;
  StateLoad load(Timeout timeout = {}) const;

  // This client stops being a worker until its next push. A gradient that was counted stays in its round.
  void leave(Timeout timeout = {}) const;

 private:
  friend struct detail::Internals;

  std::shared_ptr<State> state_;
};

}  // namespace tensorhold
