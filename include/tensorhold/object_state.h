// The whole state of one parameter set or table, as a stream of pages: weights, optimizer state and steps.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/tensors.h"

namespace tensorhold {

// From dump(). It holds nothing on the owners. Training may go on, but then each page is of another moment.
// Copies share their place. For one thread at a time.
class StateDump {
 public:
  struct State;
  explicit StateDump(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // A few MiB, which a safetensors file can hold; empty at the end. After an error it can be tried again.
  std::optional<Tensors> next();

 private:
  std::shared_ptr<State> state_;
};

// From load(). The owners build the new state beside the old one, so they need room for both. Nothing changes
// before commit(), and a load that is dropped before that is forgotten. For one thread at a time.
class StateLoad {
 public:
  struct State;
  explicit StateLoad(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Takes the pages of one dump, in their order, from a cluster of any size. Throws kConflict if that was of
  // an object with other keys, shapes, rows or kind of optimizer. After an error the load is of no more use.
  void add(const Tensors& page);

  // Replaces the object's state, once every owner has accepted its share. Handles and settings stay.
  void commit();

 private:
  std::shared_ptr<State> state_;
};

}  // namespace tensorhold
