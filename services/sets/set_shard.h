// One partition's share of a parameter set.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "core/memory_budget.h"
#include "core/recycling.h"
#include "protocol/cluster_map.h"
#include "protocol/operations.h"
#include "services/partition/entry.h"
#include "storage/page.h"
#include "tensor/finite.h"
#include "tensor/optim/step.h"
#include "transport/payload/payload.h"

namespace tensorhold {

// Note [Versions]
// Weights are frozen between writes, and a pull only takes a reference to them, which the transport keeps
// until the bytes are acknowledged. A write that is their sole holder works in place. One that is not writes
// to a fresh buffer, in the same single pass. So a pull sees one version, and holds up nobody.
//
// On a GPU a pull lets go as soon as its copy to the host is enqueued. The next write is then in place, and
// the storage's events keep it behind that copy.
//
// One thread at a time may call the non-const methods; version() and the sizes may be read meanwhile.
class SetShard {
  struct Slice;

 public:
  // Where each slice of a change is written.
  struct Target {
    Slice* slice = nullptr;
    std::optional<Tensor> fresh;  // in place of weights that a pull has pinned
  };
  using Room = RecycledVector<Target>;

  // `spec` has been checked, and `payload` has the slices of `self`. Throws kInvalidArgument.
  SetShard(SetSpec spec, PartitionId self, PayloadReader payload, BufferPool& pool);

  // One that has no weights until they are loaded.
  SetShard(SetSpec spec, PartitionId self, std::uint64_t version);

  // --- Checkpoints ---

  // These throw kInvalidArgument unless the runs cover the slices, once each.
  void load(const Run& run);
  void finish_loading();

  // Takes the sums of the open round from the part that this one replaces, which has the same slices.
  void take_sums(SetShard& replaced);
  void drop_sums();

  // The slices from number `next` on, which it advances: up to `bytes` of them, but at least one. Host
  // tensors stay as they are while they are held, like the weights of a pull.
  std::vector<Run> pin(std::uint32_t& next, std::size_t bytes, bool with_sums) const;

  // --- Changes; see Note [Entries] ---

  // The push or assign of a request. Under Sync a push is only added to the round's sums. Throws
  // kInvalidArgument, also if the request's reads are wrong.
  change::WriteSlices prepare(const op::SetRequest& request, PayloadReader payload) const {
    return complete(take_values(request, std::move(payload)));
  }

  // The same in two steps, between which other writes may come. complete() is the third.
  StagedCall stage(const CallId& call, const op::SetRequest& request, PayloadReader payload) const;
  change::WriteSlices unstage(const StagedCall& staged) const;

  // A step of the keys that any of the round's `pushes` had. A key that a push left out counts as zeros in
  // it.
  change::WriteSlices prepare_mean(std::int64_t pushes, const std::vector<KeyGroup>& groups) const;

  // Checks the write, and adds the rules that it lacks. Throws kInvalidArgument.
  change::WriteSlices complete(change::WriteSlices write) const;

  Room reserve(const change::WriteSlices& write, BufferPool& pool);  // throws kResourceExhausted
  void apply(const change::WriteSlices& write, Room room);

  // Throws kInvalidArgument.
  Payload read(const op::SetRequest::Pieces& pieces) const;

  void configure(const Optimizer::Settings& changes, const ClusterMap& map);
  void set_metadata(std::map<std::string, std::string> metadata) { spec_.metadata = std::move(metadata); }

  const SetSpec& spec() const { return spec_; }
  std::uint64_t version() const { return version_; }
  std::uint64_t weight_bytes() const { return weight_bytes_; }
  std::uint64_t state_bytes() const { return state_bytes_; }

  // Whether training has made a weight NaN or infinite, which stays so until the key is assigned.
  bool overflowed() const { return overflow_->found(); }

 private:
  struct Slice {
    Tensor weights;
    OptimizerState state;
    bool trainable = false;
    bool decay = true;
    std::uint32_t key = 0;
    bool finite = true;         // kept up for weights on the host
    std::optional<Tensor> sum;  // of the open round's gradients, scaled
    bool summed = false;
    std::map<std::int64_t, std::int64_t> loaded;  // the runs so far: where each begins and ends
  };

  change::WriteSlices take_values(const op::SetRequest& request, PayloadReader payload) const;
  change::WriteSlices::Action action_of_pushes() const;
  Tensor allocate(const Shape& shape, DType dtype, BufferPool& pool) const;
  void load(const Run& run, const SetSpec::Slice& place, Slice& slice);
  void charge_for_bookkeeping();
  std::uint64_t state_to_come() const;
  RecycledVector<const Slice*> slices_for(const op::SetRequest::Pieces& pieces) const;
  void reserve_sum(Slice& slice);
  void reserve_state(Slice& slice, const StepRule& rule);
  void overwrite(Target& target, const Tensor& values, const std::optional<StepRule>& rule);
  void note_overflow();

  SetSpec spec_;
  std::map<std::uint32_t, Slice> slices_;
  std::map<std::pair<std::string_view, std::int64_t>, std::uint32_t> ends_;  // while loading: by key and end
  std::uint64_t changes_ = 0;
  std::uint64_t weight_bytes_ = 0;
  std::atomic<std::uint64_t> state_bytes_ = 0;
  Charge bookkeeping_;
  Charge reserved_;  // for the state that the first pushes will allocate, so that they cannot be refused
  std::atomic<std::uint64_t> version_ = 0;
  std::shared_ptr<LatestVerdict> overflow_ = std::make_shared<LatestVerdict>();
};

}  // namespace tensorhold
