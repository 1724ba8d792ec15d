// What a handle on a parameter set and one on a table have in common.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rref/holder/holder.h"

namespace tensorhold {

struct Opening {
  std::shared_ptr<Holder> holder;
  std::string name;
  result::Opened opened;  // checked
  bool created = false;
};

// Thread-safe.
class Handle {
 public:
  explicit Handle(Opening opening);

  ObjectKey id_for(PartitionId partition) const { return {id.name, id.generation, incarnations_[partition]}; }

  // The spec, without its keys and slices, as of this handle's opening or last configure().
  SetSpec tunables() const;
  void configure(const Optimizer::Settings& changes, Timeout timeout);

  // Throws kConflict if only a Mirror may write to the object.
  void require_not_mirror() const;

  // The owners never see a push that the client refuses, but their metrics are where operators look.
  void count_rejection(op::CountRejectedPush::Reason reason) const;

  const std::shared_ptr<Holder> holder;
  const ObjectKey id;
  const SetSpec spec;
  const bool created;
  const PartitionId home;
  const std::vector<PartitionId> partitions;

 private:
  std::vector<Incarnation> incarnations_;  // by partition; constant
  mutable std::mutex mutex_;               // guards tunables_
  SetSpec tunables_;
};

}  // namespace tensorhold
