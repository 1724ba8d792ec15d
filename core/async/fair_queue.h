// A queue that serves its parties round-robin, so that the backlog of one party does not delay the others.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

namespace tensorhold {

// Each party's items keep their order, and the parties take turns.
template <class T>
class FairQueue {
 public:
  void push(std::uint64_t party, T item) {
    by_party_[party].push_back(std::move(item));
    ++size_;
  }

  // The queue must not be empty.
  T pop() {
    auto next = by_party_.upper_bound(last_served_);
    if (next == by_party_.end()) next = by_party_.begin();
    last_served_ = next->first;
    T item = std::move(next->second.front());
    next->second.pop_front();
    if (next->second.empty()) by_party_.erase(next);
    --size_;
    return item;
  }

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }

 private:
  std::map<std::uint64_t, std::deque<T>> by_party_;  // none is empty
  std::uint64_t last_served_ = 0;
  std::size_t size_ = 0;
};

}  // namespace tensorhold
