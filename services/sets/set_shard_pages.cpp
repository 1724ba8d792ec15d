// A set's shard to and from the runs of a checkpoint.
#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"
#include "services/sets/set_shard.h"
#include "tensor/copy.h"
#include "tensor/elements.h"

namespace tensorhold {

SetShard::SetShard(SetSpec spec, PartitionId self, std::uint64_t version)
    : spec_(std::move(spec)), version_(version) {
  charge_for_bookkeeping();
  for (std::uint32_t index = 0; index < spec_.slices.size(); ++index) {
    const SetSpec::Slice& slice = spec_.slices[index];
    if (slice.partition != self) continue;
    const SetSpec::Key& key = spec_.keys[slice.key];
    slices_.emplace(index, Slice{{}, {}, key.trainable, key.decay, slice.key});
    ends_[{key.name, slice.first + slice.count}] = index;
  }
}

void SetShard::load(const Run& run) {
  const auto found = ends_.lower_bound({run.key, run.end()});
  if (found == ends_.end() || found->first.first != run.key ||
      run.first < spec_.slices[found->second].first) {
    throw invalid_argument("a page has elements of '{:.200}' that are not this owner's", printable(run.key));
  }
  const SetSpec::Slice& place = spec_.slices[found->second];
  Slice& slice = slices_.at(found->second);
  const bool has_state = run.bytes() > run.weights.bytes();
  if (run.weights.dtype() != spec_.keys[place.key].stored() || (has_state && !slice.trainable)) {
    throw invalid_argument("a page does not match the key '{}'", printable(run.key));
  }
  load(run, place, slice);
}

void SetShard::load(const Run& run, const SetSpec::Slice& place, Slice& slice) {
  const auto room_for = [&](DType dtype) {
    if (spec_.device.is_host())
      require_room_for_object(static_cast<std::uint64_t>(place.count) * size_of(dtype));
  };
  const auto fill = [&](const Tensor& whole, const Tensor& piece) {
    copy_into(elements_of(whole, run.first - place.first, piece.size()), piece);
  };
  const auto fill_state = [&](std::optional<Tensor>& whole, const std::optional<Tensor>& piece) {
    if (piece && !whole) {
      room_for(piece->dtype());
      whole = Tensor::zeros({place.count}, piece->dtype(), spec_.device);
    }
    if (piece) fill(*whole, *piece);
  };

  if (slice.loaded.empty()) {
    room_for(run.weights.dtype());
    // Not from the pool, whose rounding could make it larger than it was.
    slice.weights = Tensor::empty({place.count}, run.weights.dtype(), spec_.device);
  }
  if (!slice.loaded.emplace(run.first, run.end()).second) throw invalid_argument("a run comes twice");
  fill(slice.weights, run.weights);
  if (slice.trainable && !all_finite(run.weights, run.weights.dtype())) {
    slice.finite = false;
    overflow_->note(changes_, true);
  }
  // Runs from several owners differ if pushes went on. What one of them lacks starts as it would have.
  if (run.state.bytes() > 0) prepare_step(spec_.optimizer.value(), slice.weights, slice.state);
  for (std::size_t i = 0; i < run.state.moments.size(); ++i)
    fill_state(slice.state.moments[i], run.state.moments[i]);
  slice.state.steps = std::max(slice.state.steps, run.state.steps);
  slice.state.has_momentum |= run.state.has_momentum;
  fill_state(slice.sum, run.sum);
  slice.summed = slice.sum.has_value();
}

void SetShard::finish_loading() {
  ends_.clear();
  for (auto& [index, slice] : slices_) {
    const SetSpec::Slice& place = spec_.slices[index];
    std::int64_t covered = place.first;
    for (const auto& [begin, end] : std::exchange(slice.loaded, {})) covered = begin == covered ? end : -1;
    if (covered != place.first + place.count) {
      throw invalid_argument("the pages do not cover the key '{}'", printable(spec_.keys[place.key].name));
    }
    slice.weights.freeze();
    weight_bytes_ += slice.weights.bytes();
    state_bytes_ += slice.state.bytes() + (slice.sum ? slice.sum->bytes() : 0);
  }
  if (const std::uint64_t state = state_to_come(); state > 0) {
    require_room_for_object(state);
    reserved_.set(state);
  }
}

void SetShard::take_sums(SetShard& replaced) {
  for (auto& [index, slice] : slices_) {
    Slice& old = replaced.slices_.at(index);
    slice.summed = old.summed;
    if (!old.summed) continue;
    if (!slice.sum) {
      reserved_.give_back(slice.weights.bytes());
      state_bytes_ += slice.weights.bytes();
    }
    std::swap(slice.sum, old.sum);
  }
}

void SetShard::drop_sums() {
  for (auto& [index, slice] : slices_) slice.summed = false;
}

std::vector<Run> SetShard::pin(std::uint32_t& next, std::size_t bytes, bool with_sums) const {
  std::vector<Run> runs;
  std::size_t taken = 0;
  for (auto found = slices_.lower_bound(next); found != slices_.end(); ++found) {
    const auto& [index, slice] = *found;
    Run run{spec_.keys[spec_.slices[index].key].name, spec_.slices[index].first, slice.weights, slice.state,
            with_sums && slice.summed ? slice.sum : std::nullopt};
    taken += run.bytes() + kBytesPerRun;
    if (taken > bytes && !runs.empty()) break;
    runs.push_back(std::move(run));
    next = index + 1;
  }
  return runs;
}

}  // namespace tensorhold
