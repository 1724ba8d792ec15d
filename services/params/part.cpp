#include "services/params/part.h"

#include "core/fail.h"
#include "tensor/elements.h"
#include "tensor/storage.h"

namespace tensorhold {

using Action = op::Access::Action;

Part::Part(SetSpec spec, MemberIndex self, std::shared_ptr<Storage> data, BufferPool& pool)
    : spec_(std::move(spec)) {
  PayloadReader payload(std::move(data));
  for (std::uint32_t index = 0; index < spec_.slices.size(); ++index) {
    const SetSpec::Slice& slice = spec_.slices[index];
    if (slice.owner != self) continue;
    const SetSpec::Key& key = spec_.keys[slice.key];
    const Tensor given = payload.next(key.stored(), {slice.count});
    // Each slice needs storage of its own, or pinning one would pin them all.
    const Tensor weights = pool.empty(given.shape(), given.dtype());
    write_elements(weights, 0, slice.count, given.dtype(), given.data());
    weights.freeze();
    weight_bytes_ += weights.bytes();
    slices_.emplace(index, Slice{weights, {}, key.trainable, key.decay});
  }
  payload.finish();
}

Payload Part::access(const op::Access& access, std::shared_ptr<Storage> data, BufferPool& pool) {
  const std::vector<Slice*> reads = slices_for(access.reads);
  for (Write& write : prepare(access, std::move(data), pool)) apply(write, access.action == Action::kPush);
  if (access.action == Action::kPush) ++version_;

  Payload payload;
  for (std::size_t i = 0; i < reads.size(); ++i) {
    payload.add(reads[i]->weights, 0, reads[i]->weights.size(), access.reads[i].dtype);
  }
  return payload;
}

std::vector<Part::Slice*> Part::slices_for(const std::vector<op::Access::Piece>& pieces) {
  std::vector<Slice*> slices;
  slices.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const auto found = slices_.find(pieces[i].slice);
    if (found == slices_.end() || (i > 0 && pieces[i].slice <= pieces[i - 1].slice)) {
      throw invalid_argument("slice {} is not here, or out of order", pieces[i].slice);
    }
    const DType stored = found->second.weights.dtype();
    if (pieces[i].dtype != stored && !(is_floating(pieces[i].dtype) && is_floating(stored))) {
      throw invalid_argument("slice {} is {}, and cannot travel as {}", pieces[i].slice, name_of(stored),
                             name_of(pieces[i].dtype));
    }
    slices.push_back(&found->second);
  }
  return slices;
}

// All that can fail.
std::vector<Part::Write> Part::prepare(const op::Access& access, std::shared_ptr<Storage> data,
                                       BufferPool& pool) {
  const bool is_push = access.action == Action::kPush;
  if (is_push && !spec_.optimizer) throw invalid_argument("the set has no optimizer");
  if (access.action == Action::kPull && !access.writes.empty()) throw invalid_argument("a pull cannot write");

  PayloadReader payload(std::move(data));
  std::vector<Write> writes;
  for (Slice* slice : slices_for(access.writes)) {
    if (is_push && !slice->trainable) throw invalid_argument("a frozen key takes no gradient");
    writes.push_back(
        {slice, payload.next(access.writes[writes.size()].dtype, slice->weights.shape()), std::nullopt});
  }
  payload.finish();

  for (Write& write : writes) {
    const Tensor& weights = write.slice->weights;
    if (!is_sole_holder(weights.storage())) write.fresh = pool.empty(weights.shape(), weights.dtype());
    if (!is_push) continue;
    const std::size_t before = write.slice->state.bytes();
    prepare_step(*spec_.optimizer, weights.size(), write.slice->state);
    state_bytes_ += write.slice->state.bytes() - before;
  }
  return writes;
}

void Part::apply(Write& write, bool is_push) {
  Slice& slice = *write.slice;
  const Tensor& updated = write.fresh ? *write.fresh : slice.weights;
  updated.storage()->thaw();
  if (is_push) {
    apply_step(*spec_.optimizer, {write.given, slice.weights, updated, slice.decay}, slice.state);
  } else {
    write_elements(updated, 0, updated.size(), write.given.dtype(), write.given.data());
  }
  updated.freeze();
  if (write.fresh) slice.weights = std::move(*write.fresh);
}

void Part::configure(const Optimizer::Settings& changes) {
  if (!spec_.optimizer) throw invalid_argument("the set has no optimizer");
  spec_.optimizer = spec_.optimizer->tuned(changes);
}

}  // namespace tensorhold
