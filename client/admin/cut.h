// One moment on all partitions, for a checkpoint or a backup. See Note [Cuts].
#pragma once

#include <memory>

#include "rref/holder/holder.h"

namespace tensorhold {

// Holds and levels the partitions, and gives the id of the hold, which the caller's next requests cut. A
// single partition needs none, and gets 0.
Future<std::uint64_t> hold_for_backup(std::shared_ptr<Holder> holder, Time deadline);

// Whether a cut that has failed so may succeed if it is made again.
bool is_worth_another_cut(const Error& error);

// Has every partition take the checkpoint, all of one moment. Gives its id and its size. A periodic one is
// left out, and has the id 0, if no partition has changed since its last.
struct Taken {
  std::uint64_t id = 0;
  std::uint64_t bytes = 0;
};
Future<Taken> checkpoint_partitions(std::shared_ptr<Holder> holder, op::Checkpoint request, Time deadline);

}  // namespace tensorhold
