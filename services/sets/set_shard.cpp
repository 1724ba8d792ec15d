#include "services/sets/set_shard.h"

#include <algorithm>

#include "core/fail.h"
#include "protocol/specs/set_keys.h"
#include "protocol/specs/tunables.h"
#include "storage/footprint.h"
#include "tensor/copy.h"
#include "tensor/finite.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using SetAction = op::SetRequest::Action;

// A round's finite gradients have a finite mean, and scaled by this a finite sum. It is a power of two, so
// the mean has the bits that it would have without it.
constexpr float kSumScale = 1.0F / kMaxWorkers;

// For the kernels of a write, which fail only with their GPU.
template <class F>
void without_return(F kernels) {
  try {
    kernels();
  } catch (const Error& fault) {
    throw fault.at("", Outcome::kUnknown);
  }
}

}  // namespace

SetShard::SetShard(SetSpec spec, MemberIndex self, PayloadReader payload, BufferPool& pool)
    : spec_(std::move(spec)) {
  charge_for_bookkeeping();
  for (std::uint32_t index = 0; index < spec_.slices.size(); ++index) {
    const SetSpec::Slice& slice = spec_.slices[index];
    if (slice.owner != self) continue;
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

void SetShard::write(const op::SetRequest& access, PayloadReader payload, BufferPool& pool) {
  const bool is_push = access.action == SetAction::kPush;
  slices_for(access.reads);
  std::vector<Write> writes = writes_of(access, payload);
  const std::optional<StepSettings> settings =
      is_push ? std::make_optional<StepSettings>(spec_, access.groups) : std::nullopt;
  if (is_push && std::holds_alternative<Sync>(spec_.consistency)) return add_to_round(writes);

  const StepSettings* const step = settings ? &*settings : nullptr;
  for (Write& write : writes) make_room(write, step, pool);
  without_return([&] {
    for (Write& write : writes) apply(write, step);
    if (!writes.empty()) note_overflow();
  });
  if (is_push) ++version_;
}

Payload SetShard::read(const std::vector<op::SetRequest::Piece>& pieces) {
  const std::vector<Slice*> slices = slices_for(pieces);
  Payload payload;
  for (std::size_t i = 0; i < slices.size(); ++i)
    payload.add(slices[i]->weights, 0, slices[i]->weights.size(), pieces[i].dtype);
  return payload;
}

void SetShard::add_to_round(const std::vector<Write>& writes) {
  for (const Write& write : writes) {
    if (write.slice->sum) continue;
    reserved_.give_back(write.slice->weights.bytes());
    state_bytes_ +=
        write.slice->sum
            .emplace(Tensor::empty(write.given.shape(), write.slice->weights.dtype(), spec_.device))
            .bytes();
  }
  without_return([&] {
    for (const Write& write : writes) {
      accumulate(write.given, write.slice->sum.value(),
                 {!std::exchange(write.slice->summed, true), kSumScale, 1});
    }
  });
}

void SetShard::step_with_mean(std::int64_t pushes, const std::vector<KeyGroup>& groups, BufferPool& pool) {
  const StepSettings step(spec_, groups);
  std::vector<Write> writes;
  for (auto& [index, slice] : slices_) {
    if (slice.summed) writes.push_back({&slice, slice.sum.value(), std::nullopt});
  }
  for (Write& write : writes) make_room(write, &step, pool);
  for (Write& write : writes) {
    accumulate(write.given, write.given, {true, 1, kSumScale * static_cast<float>(pushes)});
    apply(write, &step);
    write.slice->summed = false;
  }
  note_overflow();
  ++version_;
}

std::vector<SetShard::Slice*> SetShard::slices_for(const std::vector<op::SetRequest::Piece>& pieces) {
  std::vector<Slice*> slices;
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

std::vector<SetShard::Write> SetShard::writes_of(const op::SetRequest& access, PayloadReader& payload) {
  const bool is_push = access.action == SetAction::kPush;
  if (is_push && !spec_.optimizer) throw invalid_argument("the set has no optimizer");
  if (access.action == SetAction::kPull && !access.writes.empty())
    throw invalid_argument("a pull cannot write");

  std::vector<Write> writes;
  for (Slice* slice : slices_for(access.writes)) {
    if (is_push && !slice->trainable) throw invalid_argument("a frozen key takes no gradient");
    writes.push_back(
        {slice, payload.next(access.writes[writes.size()].dtype, slice->weights.shape()).to(spec_.device),
         std::nullopt});
  }
  payload.finish();
  return writes;
}

// All of a write that can fail.
void SetShard::make_room(Write& write, const StepSettings* step, BufferPool& pool) {
  const Tensor& weights = write.slice->weights;
  if (!is_sole_holder(weights.storage())) write.fresh = allocate(weights.shape(), weights.dtype(), pool);
  if (step == nullptr) return;
  for (std::optional<Tensor>& moment : write.slice->state.moments) {
    if (moment && spec_.device.is_host() && !is_sole_holder(moment->storage())) moment = moment->clone();
  }
  const std::size_t before = write.slice->state.bytes();
  if (before == 0 && reserved_.bytes() > 0)
    reserved_.give_back(moments_of(*spec_.optimizer) * weights.bytes());
  prepare_step(step->of(write.slice->key), weights, write.slice->state);
  state_bytes_ += write.slice->state.bytes() - before;
}

void SetShard::apply(Write& write, const StepSettings* step) {
  Slice& slice = *write.slice;
  const Tensor& updated = write.fresh ? *write.fresh : slice.weights;
  ++changes_;
  updated.storage()->thaw();
  if (step != nullptr) {
    slice.finite =
        apply_step(step->of(slice.key), {write.given, slice.weights, updated}, slice.state, slice.decay);
  } else {
    copy_into(updated, write.given);
    slice.finite = true;  // or the client would have refused them
  }
  updated.freeze();
  if (write.fresh) slice.weights = std::move(*write.fresh);
}

void SetShard::note_overflow() {
  if (spec_.device.is_host()) {
    *overflowed_ = std::ranges::any_of(slices_, [](const auto& entry) { return !entry.second.finite; });
    return;
  }
  // No thread waits for a GPU's step, so a further pass looks at the weights behind it.
  std::vector<Tensor> trained;
  for (const auto& [index, slice] : slices_) {
    if (slice.trainable) trained.push_back(slice.weights);
  }
  all_finite_async(trained, DType::kFloat64).on_done([overflowed = overflowed_](const Future<bool>& finite) {
    if (finite.error() == nullptr) *overflowed = !finite.get();
  });
}

void SetShard::configure(const Optimizer::Settings& changes, const ClusterMap& map) {
  tune(spec_, changes, map);
}

}  // namespace tensorhold
