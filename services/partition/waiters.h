// Requests that wait for news of a name.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "core/async/coroutine.h"
#include "protocol/incoming_request.h"

namespace tensorhold {

// For a request on `loop` that waits for others. Meanwhile it does not keep a stopping owner up.
inline Future<> park(std::shared_ptr<Executor> loop, IncomingPtr incoming, Future<> until) {
  incoming->parked = true;
  co_await on(loop, until);
  incoming->parked = false;
}

// Confined to the loop. A request that is given up leaves nothing behind, however long no news comes.
class Waiters {
 public:
  explicit Waiters(std::shared_ptr<Executor> loop) : loop_(std::move(loop)) {}

  // Completes at the next wake() of `name`, or when the request is abandoned.
  Future<> next(std::string name, IncomingPtr incoming) {
    const Key key{std::move(name), ++last_ticket_};
    const Future<> news = first_of(waiting_[key].future(), incoming->when_abandoned());
    const Future<> woken = park(loop_, incoming, news);
    co_await on(loop_, woken);
    waiting_.erase(key);
  }

  void wake(const std::string& name) {
    for (auto next = waiting_.lower_bound({name, 0}); next != waiting_.end() && next->first.first == name;) {
      waiting_.extract(next++).mapped().set_value();
    }
  }

  bool empty() const { return waiting_.empty(); }

 private:
  using Key = std::pair<std::string, std::uint64_t>;

  std::shared_ptr<Executor> loop_;
  std::map<Key, Promise<>> waiting_;
  std::uint64_t last_ticket_ = 0;
};

}  // namespace tensorhold
