#include "services/sets/set_shard.h"

#include <algorithm>

#include "core/fail.h"
#include "protocol/specs/set_keys.h"
#include "protocol/specs/step_settings.h"
#include "protocol/specs/tunables.h"
#include "storage/footprint.h"
#include "tensor/copy.h"
#include "tensor/finite.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using WriteAction = change::WriteSlices::Action;

// A round's finite gradients have a finite mean, and scaled by this a finite sum. It is a power of two, so
// the mean has the bits that it would have without it.
constexpr float kSumScale = 1.0F / kMaxWorkers;

}  // namespace

SetShard::SetShard(SetSpec spec, PartitionId self, PayloadReader payload, BufferPool& pool)
    : spec_(std::move(spec)) {
  charge_for_bookkeeping();
  for (std::uint32_t index = 0; index < spec_.slices.size(); ++index) {
    const SetSpec::Slice& slice = spec_.slices[index];
    if (slice.partition != self) continue;
    const SetSpec::Key& key = spec_.keys[slice.key];
    const Tensor given = payload.next(key.stored(), {slice.count});
    // Each slice needs storage of its own, or pinning one would pin them all.
    const Tensor weights = allocate(given.shape(), given.dtype(), pool);
    copy_into(weights, given);
    weights.freeze();
    weight_bytes_ += weights.bytes();
    slices_.emplace(index, Slice{weights, {}, key.trainable, key.decay, slice.key});
  }
  payload.finish();
  // The payload still counts here, which is as well: a push will bring as much again.
  if (const std::uint64_t state = state_to_come(); state > 0) {
    require_room_for_object(state);
    reserved_.set(state);
  }
}

void SetShard::charge_for_bookkeeping() {
  const std::uint64_t bytes = bookkeeping_bytes(spec_);
  require_room_for_object(bytes);
  bookkeeping_.set(bytes);
}

std::uint64_t SetShard::state_to_come() const {
  if (!spec_.optimizer || !spec_.device.is_host()) return 0;
  const std::uint64_t copies =
      moments_of(*spec_.optimizer) + (std::holds_alternative<Sync>(spec_.consistency) ? 1 : 0);
  std::uint64_t bytes = 0;
  for (const auto& [index, slice] : slices_) bytes += slice.trainable ? copies * slice.weights.bytes() : 0;
  return bytes - std::min<std::uint64_t>(bytes, state_bytes_);
}

Tensor SetShard::allocate(const Shape& shape, DType dtype, BufferPool& pool) const {
  return spec_.device.is_host() ? pool.empty(shape, dtype) : Tensor::empty(shape, dtype, spec_.device);
}

// --- Reading ---

RecycledVector<const SetShard::Slice*> SetShard::slices_for(const op::SetRequest::Pieces& pieces) const {
  RecycledVector<const Slice*> slices;
  slices.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const auto found = slices_.find(pieces[i].slice);
    if (found == slices_.end() || (i > 0 && pieces[i].slice <= pieces[i - 1].slice)) {
      throw invalid_argument("slice {} is not here, or out of order", pieces[i].slice);
    }
    const DType stored = found->second.weights.dtype();
    if (!interchangeable(pieces[i].dtype, stored)) {
      throw invalid_argument("slice {} is {}, and cannot travel as {}", pieces[i].slice, name_of(stored),
                             name_of(pieces[i].dtype));
    }
    slices.push_back(&found->second);
  }
  return slices;
}

Payload SetShard::read(const op::SetRequest::Pieces& pieces) const {
  const RecycledVector<const Slice*> slices = slices_for(pieces);
  Payload payload;
  for (std::size_t i = 0; i < slices.size(); ++i)
    payload.add(slices[i]->weights, 0, slices[i]->weights.size(), pieces[i].dtype);
  return payload;
}

// --- Preparing ---

change::WriteSlices SetShard::take_values(const op::SetRequest& request, PayloadReader payload) const {
  slices_for(request.reads);
  if (request.action == op::SetRequest::Action::kPull) throw invalid_argument("a pull cannot write");
  const bool is_push = request.action == op::SetRequest::Action::kPush;
  if (is_push && !spec_.optimizer) throw invalid_argument("the set has no optimizer");
  change::WriteSlices write{.action = is_push ? action_of_pushes() : WriteAction::kAssign,
                            .groups = request.groups};
  write.slices.reserve(request.writes.size());
  for (const Slice* slice : slices_for(request.writes)) {
    if (is_push && !slice->trainable) throw invalid_argument("a frozen key takes no gradient");
    const auto [index, dtype] = request.writes[write.slices.size()];
    write.slices.push_back({index, payload.next(dtype, slice->weights.shape())});
  }
  payload.finish();
  return write;
}

change::WriteSlices::Action SetShard::action_of_pushes() const {
  return std::holds_alternative<Sync>(spec_.consistency) ? WriteAction::kAddToSums : WriteAction::kStep;
}

StagedCall SetShard::stage(const CallId& call, const op::SetRequest& request, PayloadReader payload) const {
  change::WriteSlices write = take_values(request, std::move(payload));
  const bool is_push = write.action != WriteAction::kAssign;
  if (is_push) [[maybe_unused]]
    const StepSettings checked(spec_, write.groups);
  StagedCall staged{call, is_push ? StagedCall::Action::kPush : StagedCall::Action::kAssign,
                    std::move(write.groups)};
  for (auto& [index, values, rule] : write.slices) staged.slices.emplace(index, std::move(values));
  return staged;
}

change::WriteSlices SetShard::unstage(const StagedCall& staged) const {
  change::WriteSlices write{
      .action = staged.action == StagedCall::Action::kPush ? action_of_pushes() : WriteAction::kAssign,
      .groups = staged.groups,
      .staged = staged.id};
  for (const auto& [index, values] : staged.slices) write.slices.push_back({index, values});
  return write;
}

change::WriteSlices SetShard::prepare_mean(std::int64_t pushes, const std::vector<KeyGroup>& groups) const {
  const StepSettings settings(spec_, groups);
  change::WriteSlices write{.action = WriteAction::kStepWithMean, .pushes = pushes, .groups = groups};
  for (const auto& [index, slice] : slices_) {
    if (!slice.summed) continue;
    write.slices.push_back(
        {index, {}, plan_step(settings.of(slice.key), slice.state, slice.weights.dtype(), slice.decay)});
  }
  return write;
}

change::WriteSlices SetShard::complete(change::WriteSlices write) const {
  const bool is_assign = write.action == WriteAction::kAssign;
  const bool is_mean = write.action == WriteAction::kStepWithMean;
  if (write.action > WriteAction::kStepWithMean || (!is_assign && !spec_.optimizer))
    throw invalid_argument("the set cannot be written in this way");
  std::optional<StepSettings> settings;
  if (!is_assign) settings.emplace(spec_, write.groups);
  for (auto& [index, values, rule] : write.slices) {
    const auto found = slices_.find(index);
    if (found == slices_.end()) throw invalid_argument("slice {} is not here", index);
    const Slice& slice = found->second;
    const bool fits = is_mean ? slice.summed
                              : values.shape() == slice.weights.shape() &&
                                    interchangeable(values.dtype(), slice.weights.dtype());
    if (!fits || (!is_assign && !slice.trainable))
      throw invalid_argument("slice {} does not take this write", index);
    // An assign copies straight into the weights, so an import needs no room on the GPU.
    if (!is_assign && !is_mean) values = values.to(spec_.device);
    if (settings && !rule && write.action != WriteAction::kAddToSums)
      rule = plan_step(settings->of(slice.key), slice.state, slice.weights.dtype(), slice.decay);
  }
  return write;
}

// --- Reserving ---

SetShard::Room SetShard::reserve(const change::WriteSlices& write, BufferPool& pool) {
  Room room;
  room.reserve(write.slices.size());
  for (const auto& [index, values, rule] : write.slices) {
    Slice& slice = slices_.at(index);
    Target& target = room.emplace_back(Target{&slice});
    const bool is_added = write.action == WriteAction::kAddToSums;
    if (is_added || write.action == WriteAction::kStepWithMean) reserve_sum(slice);
    if (!is_added && !is_sole_holder(slice.weights.storage())) {
      target.fresh = allocate(slice.weights.shape(), slice.weights.dtype(), pool);
    }
    if (rule) reserve_state(slice, *rule);
  }
  return room;
}

void SetShard::reserve_sum(Slice& slice) {
  // A checkpoint may have pinned it.
  if (slice.sum && spec_.device.is_host() && !is_sole_holder(slice.sum->storage()))
    slice.sum = slice.sum->clone();
  if (slice.sum) return;
  reserved_.give_back(slice.weights.bytes());
  state_bytes_ +=
      slice.sum.emplace(Tensor::empty(slice.weights.shape(), slice.weights.dtype(), spec_.device)).bytes();
}

void SetShard::reserve_state(Slice& slice, const StepRule& rule) {
  // A checkpoint may have pinned the moments.
  for (std::optional<Tensor>& moment : slice.state.moments) {
    if (moment && spec_.device.is_host() && !is_sole_holder(moment->storage())) moment = moment->clone();
  }
  const std::size_t before = slice.state.bytes();
  if (before == 0 && reserved_.bytes() > 0)
    reserved_.give_back(moments_of(spec_.optimizer.value()) * slice.weights.bytes());
  prepare_step(rule, slice.weights, slice.state);
  state_bytes_ += slice.state.bytes() - before;
}

// --- Applying ---

void SetShard::apply(const change::WriteSlices& write, Room room) try {
  for (std::size_t i = 0; i < room.size(); ++i) {
    const auto& [index, values, rule] = write.slices[i];
    Slice& slice = *room[i].slice;
    if (write.action == WriteAction::kAddToSums) {
      accumulate(values, slice.sum.value(), {!std::exchange(slice.summed, true), kSumScale, 1});
    } else if (write.action == WriteAction::kStepWithMean) {
      const Tensor& sum = slice.sum.value();
      accumulate(sum, sum, {true, 1, kSumScale * static_cast<float>(write.pushes)});
      overwrite(room[i], sum, rule);
      slice.summed = false;
    } else {
      overwrite(room[i], values, rule);
    }
  }
  if (write.action == WriteAction::kAddToSums) return;
  if (!room.empty()) note_overflow();
  if (write.action != WriteAction::kAssign) ++version_;
} catch (const Error& gpu_fault) {
  throw gpu_fault.at("", Outcome::kUnknown);
}

void SetShard::overwrite(Target& target, const Tensor& values, const std::optional<StepRule>& rule) {
  Slice& slice = *target.slice;
  const Tensor& updated = target.fresh ? *target.fresh : slice.weights;
  ++changes_;
  updated.storage()->thaw();
  if (rule) {
    slice.finite = apply_step(*rule, {values, slice.weights, updated}, slice.state);
  } else {
    copy_into(updated, values);
    slice.finite = true;  // or the client would have refused them
  }
  updated.freeze();
  if (target.fresh) slice.weights = std::move(*target.fresh);
}

void SetShard::note_overflow() {
  if (spec_.device.is_host()) {
    return overflow_->note(
        changes_, std::ranges::any_of(slices_, [](const auto& entry) { return !entry.second.finite; }));
  }
  // No thread waits for a GPU's step, so a further pass looks at the weights behind it.
  std::vector<Tensor> trained;
  for (const auto& [index, slice] : slices_) {
    if (slice.trainable) trained.push_back(slice.weights);
  }
  all_finite_async(trained, DType::kFloat64)
      .on_done([overflow = overflow_, changes = changes_](const Future<bool>& finite) {
        if (finite.error() == nullptr) overflow->note(changes, !finite.get());
      });
}

void SetShard::configure(const Optimizer::Settings& changes, const ClusterMap& map) {
  tune(spec_, changes, map);
}

}  // namespace tensorhold
