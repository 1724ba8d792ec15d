// The unfinished requests of one session, in the order of their submission and by deadline.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/recycling.h"
#include "transport/session/pending.h"

namespace tensorhold {

// It outlasts leases. A request stays at its address until it is removed.
class RequestQueue {
 public:
  using Filter = std::function<bool(const Pending&)>;

  void add(std::unique_ptr<Pending> pending) {
    const RequestId id = pending->request().id;
    last_added_ = std::max(last_added_, id);
    copied_bytes_ += pending->copied_bytes;
    staged_bytes_ += pending->staged_bytes;
    if (pending->deadline != kNever) deadlines_.emplace_hint(deadlines_.end(), pending->deadline, id);
    if (is_in_session(*pending)) writes_.insert(writes_.end(), pending->request().call);
    by_id_.emplace_hint(by_id_.end(), id, std::move(pending));
  }

  std::unique_ptr<Pending> remove(RequestId id) {
    std::unique_ptr<Pending> pending = std::move(by_id_.extract(id).mapped());
    deadlines_.erase(Deadline(pending->deadline, id));
    if (is_in_session(*pending)) writes_.erase(writes_.find(pending->request().call));
    copied_bytes_ -= pending->copied_bytes;
    staged_bytes_ -= pending->staged_bytes;
    return pending;
  }

  // These three give null if there is no such request.
  Pending* find(RequestId id) const {
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second.get() : nullptr;
  }
  Pending* first_from(RequestId id) const {
    const auto found = by_id_.lower_bound(id);
    return found != by_id_.end() ? found->second.get() : nullptr;
  }
  Pending* first_late(Time now) const {
    return !deadlines_.empty() && next_deadline() <= now ? find(deadlines_.begin()->second) : nullptr;
  }

  // A list of its own, so that the caller may remove requests as it goes.
  std::vector<Pending*> select(const Filter& wanted) const {
    std::vector<Pending*> selected;
    for (const auto& [id, pending] : by_id_) {
      if (wanted(*pending)) selected.push_back(pending.get());
    }
    return selected;
  }

  Time next_deadline() const { return deadlines_.empty() ? kNever : deadlines_.begin()->first; }
  RequestId floor() const { return writes_.empty() ? 0 : *writes_.begin(); }  // as in wire.capnp
  RequestId last_added() const { return last_added_; }
  std::size_t size() const { return by_id_.size(); }
  bool empty() const { return by_id_.empty(); }

  // Whether callers should wait before they add more.
  bool full() const {
    return size() >= kMaxPendingRequests || copied_bytes_ >= kMaxCopiedBytes ||
           staged_bytes_ >= kMaxStagedBytes;
  }

 private:
  using Deadline = std::pair<Time, RequestId>;

  static bool is_in_session(const Pending& pending) {
    return pending.handling.retry == Retry::kRetryInSession;
  }

  absl::btree_multiset<RequestId, std::less<>, Recycling<RequestId>> writes_;  // the calls of those
  RecycledMap<RequestId, std::unique_ptr<Pending>, absl::btree_map> by_id_;
  absl::btree_set<Deadline, std::less<>, Recycling<Deadline>> deadlines_;
  RequestId last_added_ = 0;
  std::size_t copied_bytes_ = 0;
  std::size_t staged_bytes_ = 0;
};

}  // namespace tensorhold
