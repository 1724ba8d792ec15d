#include "tensor/streams/feed.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/integers.h"
#include "tensor/gpu/gpu.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

constexpr std::size_t kRunAlignment = 16;

std::size_t aligned_for_a_run(std::size_t bytes) { return divided_up(bytes, kRunAlignment) * kRunAlignment; }

// With room for the gaps between the runs. A copy of less than a MiB would gain nothing by starting early.
std::size_t batch_bytes_for(std::uint64_t bytes, std::size_t tensors) {
  constexpr std::uint64_t kLeastStep = std::uint64_t{1} << 20;
  const std::uint64_t all = bytes + tensors * kRunAlignment;
  return aligned_for_a_run(std::max(divided_up(all, std::uint64_t{kMaxSteps}), std::min(all, kLeastStep)));
}

}  // namespace

Feed::Feed(std::vector<Tensor> tensors, std::uint64_t bytes)
    : device_(tensors.front().device()),
      batch_bytes_(batch_bytes_for(bytes, tensors.size())),
      outlet_(std::make_shared<Outlet>(Outlet{Upload(std::move(tensors))})),
      room_(pace(outlet_->upload.lane(), bytes)) {}

void Feed::write(const StagedRun& run, const std::byte* host) {
  const std::size_t width = size_of(run.dtype);
  for (StagedRun rest = run; rest.count > 0;) {
    if (!continues_batch(rest)) start_run(rest);
    StagedRun& last = batch_->runs.back();
    const auto count = std::min(rest.count, static_cast<std::int64_t>((batch_bytes_ - last.end()) / width));
    const std::size_t bytes = static_cast<std::size_t>(count) * width;
    std::memcpy(batch_->buffer->data() + last.end(), host + rest.offset, bytes);
    last.count += count;
    rest.first += count;
    rest.count -= count;
    rest.offset += bytes;
    if (aligned_for_a_run(last.end()) == batch_bytes_) send_batch();
  }
}

bool Feed::continues_batch(const StagedRun& run) const {
  if (!batch_ || run.tensor != last_written_) return false;
  const StagedRun& last = batch_->runs.back();
  return last.first + last.count == run.first;
}

// Without pinned memory at hand the courier has one more copy to make, which leaves some for the next time.
void Feed::start_run(const StagedRun& run) {
  if (!batch_) {
    std::shared_ptr<Storage> pinned = spare_pinned(device_, batch_bytes_);
    batch_ = std::make_shared<Batch>(Batch{pinned ? std::move(pinned) : Storage::allocate(batch_bytes_)});
  }
  const std::size_t offset = batch_->runs.empty() ? 0 : aligned_for_a_run(batch_->runs.back().end());
  batch_->runs.push_back({&batch_->tensors.emplace_back(*run.tensor), run.first, 0, run.dtype, offset});
  last_written_ = run.tensor;
}

void Feed::send_batch() {
  send_courier(device_, [outlet = outlet_, batch = std::move(batch_)] {
    if (outlet->failure) return;
    const Tensor host(batch->buffer, 0, DType::kUInt8, {static_cast<std::int64_t>(batch->buffer->size())});
    try {
      outlet->upload.write(batch->runs, host);
    } catch (...) {
      outlet->failure = Error::current();
    }
  });
}

Future<> Feed::finish() {
  if (batch_) send_batch();
  const Promise<> finished;
  send_courier(device_, [outlet = outlet_, finished] {
    const Stream lane = outlet->upload.lane();
    try {
      outlet->upload.hand_back();
    } catch (...) {
      if (!outlet->failure) outlet->failure = Error::current();
    }
    if (!outlet->failure) return finished.set_value();
    const auto fail = [outlet, finished](const std::optional<Error>&) {
      finished.set_error(*outlet->failure);
    };
    try {
      Gpu::of(lane.device()).watcher().when_passed(lane, fail);
    } catch (const Error& fault) {
      fail(fault);
    }
  });
  return finished.future();
}

}  // namespace tensorhold
