// The owners' GPUs that a client has objects on.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "rref/holder/holder.h"

namespace tensorhold {

// Thread-safe.
class UsedGpus {
 public:
  bool contains(MemberIndex owner, Device gpu) const;
  void add(MemberIndex owner, Device gpu);

  // An owner answers once its kernels are enqueued, so only asking again can tell of a fault in them. Throws
  // kUnavailable for a GPU that has failed, and forgets it. An owner that does not answer is passed over.
  void throw_fault(Holder& holder, Time deadline);

 private:
  mutable std::mutex mutex_;
  std::map<MemberIndex, std::set<std::string>> by_owner_;
};

}  // namespace tensorhold
