// Executors that can be closed together, so that what their tasks refer to can go while the process runs on.
#pragma once

#include <memory>

#include "core/async/executor.h"

namespace tensorhold {

// Thread-safe. Its end closes it too.
class TaskScope {
 public:
  TaskScope();
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;
  ~TaskScope() { close(); }

  // Runs tasks on `executor` until the scope is closed, and drops them from then on. Null for null.
  std::shared_ptr<Executor> wrap(std::shared_ptr<Executor> executor) const;

  // No task starts after this. The future completes when those that are running have ended.
  Future<> close();

 private:
  struct State;
  class Wrapped;

  std::shared_ptr<State> state_;
};

}  // namespace tensorhold
