// What a process knows of its cluster's owners, and of who serves each partition.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "tensorhold/cluster.h"
#include "transport/ids.h"

namespace tensorhold {

struct View {
  bool is_replicated() const { return !heads.empty(); }
  MemberIndex head_of(PartitionId partition) const {
    return is_replicated() ? heads.at(partition) : partition;
  }
  bool is_up(MemberIndex member) const {
    return !members.at(member).address.empty() && std::ranges::count(down, member) == 0;
  }

  std::uint64_t version = 0;
  std::vector<Member>
      members;  // an index is never used again, so one that has left stays, without an address
  std::vector<MemberIndex> down;
  std::vector<MemberIndex> heads;  // by partition. A static cluster has none: member i serves partition i
};

// The newest view that a process has heard of. Thread-safe.
class Roster {
 public:
  explicit Roster(View first) { take(std::move(first)); }

  std::shared_ptr<const View> view() const {
    const std::lock_guard lock(mutex_);
    return view_;
  }

  // Takes any view, and keeps it if it is newer and fits the last.
  void update(View view);

  // These lists last as long as the roster, and never change.
  const std::vector<Member>& by_index() const { return lists().by_index; }
  const std::vector<Member>& present() const { return lists().present; }

 private:
  struct Lists {
    std::vector<Member> by_index;
    std::vector<Member> present;
  };

  void take(View view);
  const Lists& lists() const {
    const std::lock_guard lock(mutex_);
    return lists_.back();
  }

  mutable std::mutex mutex_;  // guards the rest
  std::shared_ptr<const View> view_;
  std::deque<Lists> lists_;
};

// Whether every index in it is a member's, and every address can be dialled.
bool adds_up(const View& view);

}  // namespace tensorhold
