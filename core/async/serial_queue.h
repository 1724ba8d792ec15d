// Taking turns without a lock: waiting for one is a continuation, and holds no thread.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/async/executor.h"

namespace tensorhold {

// A place in a line. Destroying it, on any thread, ends the turn or gives the place up.
class Permit {
 public:
  Permit(Future<> ready, Promise<> over) : ready_(std::move(ready)), over_(std::move(over)) {}
  Permit(Permit&& other) noexcept
      : ready_(std::move(other.ready_)), over_(std::exchange(other.over_, std::nullopt)) {}
  Permit& operator=(Permit&&) = delete;
  ~Permit() {
    if (!over_) return;
    if (ready_.done()) {
      over_->set_value();
    } else {
      ready_.on_done([over = std::move(*over_)](const Future<>&) { over.set_value(); });
    }
  }

  // Completes when all who joined earlier are through.
  const Future<>& ready() const { return ready_; }

 private:
  Future<> ready_;
  std::optional<Promise<>> over_;
};

// Confined to one thread.
class SerialQueue {
 public:
  Permit join() {
    Promise<> over;
    Future<> ready = std::exchange(last_, over.future());
    return {std::move(ready), std::move(over)};
  }

  // Completes when all who have joined so far are through.
  const Future<>& last() const { return last_; }

 private:
  Future<> last_ = ready_future();
};

// A line for each key, kept only while someone is in it. Confined to `loop`, which must stop first.
template <class Key>
class SerialQueues {
 public:
  explicit SerialQueues(std::shared_ptr<Executor> loop) : loop_(std::move(loop)) {}

  Permit join(const Key& key) {
    SerialQueue& line = lines_[key];
    Permit turn = line.join();
    when_done_on(loop_, line.last(), [this, key](const Future<>&) {
      if (const auto found = lines_.find(key); found != lines_.end() && found->second.last().done()) {
        lines_.erase(found);
      }
    });
    return turn;
  }

  bool contains(const Key& key) const { return lines_.contains(key); }
  bool empty() const { return lines_.empty(); }

  // For each line from `first` to `last`: its key, and when all who have joined it so far are through.
  std::vector<std::pair<Key, Future<>>> ends(const Key& first, const Key& last) const {
    std::vector<std::pair<Key, Future<>>> found;
    for (auto line = lines_.lower_bound(first); line != lines_.upper_bound(last); ++line) {
      found.emplace_back(line->first, line->second.last());
    }
    return found;
  }

 private:
  std::shared_ptr<Executor> loop_;
  std::map<Key, SerialQueue> lines_;
};

}  // namespace tensorhold
