#include "core/async/scope.h"

#include <atomic>

namespace tensorhold {

struct TaskScope::State {
  // The scope itself counts as one user until it is closed, so the count reaches 0 once.
  bool enter() {
    for (std::size_t count = users; !is_closed && count > 0;) {
      if (users.compare_exchange_weak(count, count + 1)) return true;
    }
    return false;
  }
  void leave() {
    if (--users == 0) idle.set_value();
  }

  std::atomic<bool> is_closed = false;
  std::atomic<std::size_t> users = 1;
  Promise<> idle;
};

class TaskScope::Wrapped final : public Executor {
 public:
  Wrapped(std::shared_ptr<State> state, std::shared_ptr<Executor> inner)
      : state_(std::move(state)), inner_(std::move(inner)) {}

  void post(Task task) override { post_for(0, std::move(task)); }

  void post_for(std::uint64_t party, Task task) override {
    if (state_->is_closed) return;
    inner_->post_for(party, [state = state_, task = std::move(task)]() mutable {
      if (!state->enter()) return;
      std::exchange(task, nullptr)();
      state->leave();
    });
  }

 private:
  const std::shared_ptr<State> state_;
  const std::shared_ptr<Executor> inner_;
};

TaskScope::TaskScope() : state_(std::make_shared<State>()) {}

std::shared_ptr<Executor> TaskScope::wrap(std::shared_ptr<Executor> executor) const {
  return executor ? std::make_shared<Wrapped>(state_, std::move(executor)) : nullptr;
}

Future<> TaskScope::close() {
  if (!state_->is_closed.exchange(true)) state_->leave();
  return state_->idle.future();
}

}  // namespace tensorhold
