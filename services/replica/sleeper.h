// A copy that the map lists, and that is not running.
#pragma once

#include <memory>

#include "services/replica/means.h"

namespace tensorhold {

// Note [Waking]
// While another listed copy runs, a restarted one waits to be deleted, and catches up from nothing. Otherwise
// it reads its disk. If that is complete, it has all that was answered, so it makes itself the whole chain
// and keeps the history. If all listed copies have found that they are not, the one that has come furthest
// goes on in a new history. If all their disks are gone, that takes an operator's word, since one may only be
// unmounted.
//
// It writes nothing before it is the only copy, or a new history could pass for a complete disk.
//
// Confined to the loop. It may be destroyed once the scope of its quarters is closed and idle.
class Sleeper {
 public:
  Sleeper(const ReplicaMeans& means, StoreId store)
      : means_(means), store_(store), quarters_(Quarters::of_its_own(means.copies)) {}

  StoreId store() const { return store_; }
  const Quarters& quarters() const { return quarters_; }

  // These are for a chain that lists it.
  void review(const Chain& chain);
  void propose(Chain& chain) const;

  // Null until it has begun a run. It serves once the map has it as running.
  std::shared_ptr<Copy> copy() const { return is_busy_ ? nullptr : copy_; }

 private:
  bool is_outlived(const Chain& chain) const;
  bool is_first_in_line(const Chain& chain) const;
  Future<> load(bool must_exist);
  Future<> begin(std::string doubt);
  void start(const Future<>& step);

  const ReplicaMeans& means_;
  const StoreId store_;
  Quarters quarters_;
  std::unique_ptr<Recovery> recovery_;
  std::shared_ptr<Copy> copy_;
  std::optional<Time> loaded_at_;
  bool is_busy_ = false;
  bool has_failed_ = false;
};

}  // namespace tensorhold
