// Taking turns without a lock: waiting for one is a continuation, and holds no thread.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/executor.h"

namespace tensorhold {

// A place in a line. Destroying it, on any thread, ends the turn or gives the place up.
class Turn {
 public:
  Turn(Future<> ready, Promise<> over) : ready_(std::move(ready)), over_(std::move(over)) {}
  Turn(Turn&& other) noexcept
      : ready_(std::move(other.ready_)), over_(std::exchange(other.over_, std::nullopt)) {}
  Turn& operator=(Turn&&) = delete;
  ~Turn() {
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
class Line {
 public:
  Turn join() {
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
class Lines {
 public:
  explicit Lines(std::shared_ptr<Executor> loop) : loop_(std::move(loop)) {}

  Turn join(const Key& key) {
    Line& line = lines_[key];
    Turn turn = line.join();
    when_done_on(loop_, line.last(), [this, key](const Future<>&) {
      if (const auto found = lines_.find(key); found != lines_.end() && found->second.last().done()) {
        lines_.erase(found);
      }
    });
    return turn;
  }

  bool contains(const Key& key) const { return lines_.contains(key); }
  bool empty() const { return lines_.empty(); }

  // Completes when all who have joined the lines from `first` to `last` so far are through.
  Future<> through(const Key& first, const Key& last) const {
    std::vector<Future<>> ends;
    for (auto line = lines_.lower_bound(first); line != lines_.upper_bound(last); ++line) {
      ends.push_back(line->second.last());
    }
    return when_all(ends);
  }

 private:
  std::shared_ptr<Executor> loop_;
  std::map<Key, Line> lines_;
};

}  // namespace tensorhold
