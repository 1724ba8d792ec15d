#include "transport/payload/payload.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/fail.h"
#include "tensor/cpu/convert.h"
#include "tensor/elements.h"
#include "tensor/storage.h"
#include "tensor/streams/feed.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"
#include "transport/bounds.h"
#include "transport/payload/finite_check.h"

namespace tensorhold {
namespace {

// About a last-level cache's share: a smaller payload is better left where its reader finds it quickly.
constexpr std::uint64_t kLargestCached = std::uint64_t{8} << 20;

std::uint64_t aligned(std::uint64_t offset) {
  return (offset + Payload::kAlignment - 1) / Payload::kAlignment * Payload::kAlignment;
}

}  // namespace

void Payload::add(Tensor tensor, std::int64_t first, std::int64_t count, DType dtype) {
  if (count == 0) return;
  const std::uint64_t begin = aligned(bytes_);
  bytes_ = begin + static_cast<std::uint64_t>(count) * size_of(dtype);
  if (!tensor.device().is_host()) gpu_bytes_ += bytes_ - begin;
  runs_.push_back({std::move(tensor), first, dtype, begin, bytes_});
}

void Payload::add(Tensor tensor) {
  const std::int64_t count = tensor.size();
  const DType dtype = tensor.dtype();
  add(std::move(tensor), 0, count, dtype);
}

void Payload::stage_reads() {
  for (auto begin = runs_.begin(); gpu_bytes_ > 0 && begin != runs_.end();) {
    const Device device = begin->tensor.device();
    if (!device.is_host() && !may_call_driver()) return stage_by_courier(device);
    const auto end =
        std::find_if(begin, runs_.end(), [device](const Run& run) { return run.tensor.device() != device; });
    if (!device.is_host()) stage_together({begin, end});
    begin = end;
  }
}

// It takes the runs along, so that their tensors are let go of as soon as the copies are enqueued.
void Payload::stage_by_courier(Device gpu) {
  Payload waiting;
  waiting.bytes_ = bytes_;
  waiting.gpu_bytes_ = gpu_bytes_;
  waiting.with_courier_ = std::make_shared<Payload>(std::move(*this));
  const Promise<> staged;
  waiting.hold(staged.future());
  send_courier(gpu, [payload = waiting.with_courier_, staged] {
    staged.set_from([&payload] { payload->stage_reads(); });
  });
  *this = std::move(waiting);
}

// In one buffer, laid out as they are here.
void Payload::stage_together(std::span<Run> runs) {
  constexpr std::size_t kChunkBytes = FlowLimits().chunk_bytes;
  const std::uint64_t start = runs.front().begin;
  std::vector<StagedRun> staged;
  staged.reserve(runs.size());
  for (const Run& run : runs) {
    const auto count = static_cast<std::int64_t>((run.end - run.begin) / size_of(run.dtype));
    staged.push_back({&run.tensor, run.first, count, run.dtype, run.begin - start});
  }
  Download copy = download(staged, kChunkBytes);
  for (std::size_t i = 0; i < copy.chunks.size(); ++i)
    hold(std::move(copy.chunks[i]), start + i * kChunkBytes);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i].tensor = Tensor(copy.host.storage(), staged[i].offset, staged[i].dtype, {staged[i].count});
    runs[i].first = 0;
  }
}

void Payload::stage_writes() {
  if (gpu_bytes_ == 0 || !feeds_.empty()) return;
  struct Share {
    std::vector<Tensor> tensors;
    std::uint64_t bytes = 0;
  };
  std::map<int, Share> by_gpu;
  for (const Run& run : runs_) {
    if (run.tensor.device().is_host()) continue;
    Share& share = by_gpu[run.tensor.device().index];
    share.tensors.push_back(run.tensor);
    share.bytes += run.end - run.begin;
  }
  for (auto& [gpu, share] : by_gpu)
    feeds_.push_back(std::make_shared<Feed>(std::move(share.tensors), share.bytes));
}

bool Payload::is_readable(std::uint64_t offset, std::size_t limit, std::optional<Future<>>& awaited) {
  if (!passes_holds(offset + limit, awaited)) return false;
  if (!with_courier_) return true;
  const std::shared_ptr<Payload> staged = std::move(with_courier_);
  *this = std::move(*staged);
  return passes_holds(offset + limit, awaited);
}

bool Payload::passes_holds(std::uint64_t end, std::optional<Future<>>& awaited) {
  for (; holds_passed_ < holds_.size() && holds_[holds_passed_].from < end; ++holds_passed_) {
    Hold& next = holds_[holds_passed_];
    if (!next.until.done()) {
      if (!std::exchange(next.announced, true)) awaited = next.until;
      return false;
    }
    next.until.get();
  }
  return true;
}

RecycledVector<Payload::Run>::const_iterator Payload::run_at(std::uint64_t offset) const {
  return std::ranges::upper_bound(runs_, offset, {}, &Run::end);
}

// Calls visit(run, first element, count, position in the range). Alignment keeps elements whole.
template <class F>
void Payload::for_each_overlap(std::uint64_t offset, std::size_t size, F visit) const {
  for (auto run = run_at(offset); run != runs_.end() && run->begin < offset + size; ++run) {
    const std::uint64_t begin = std::max(offset, run->begin);
    const std::uint64_t end = std::min(offset + size, run->end);
    const std::size_t width = size_of(run->dtype);
    visit(*run, run->first + static_cast<std::int64_t>((begin - run->begin) / width),
          static_cast<std::int64_t>((end - begin) / width), begin - offset);
  }
}

std::span<const std::byte> Payload::stored_bytes(const Run& run) {
  if (!run.tensor.contiguous() || run.tensor.dtype() != run.dtype || !run.tensor.device().is_host())
    return {};
  return {run.tensor.data() + static_cast<std::size_t>(run.first) * size_of(run.dtype), run.end - run.begin};
}

std::span<const std::byte> Payload::as_stored(std::uint64_t offset, std::size_t size) const {
  const auto run = run_at(offset);
  if (run == runs_.end() || offset < run->begin || offset + size > run->end) return {};
  const std::span<const std::byte> whole = stored_bytes(*run);
  return whole.empty() ? whole : whole.subspan(offset - run->begin, size);
}

Buffer Payload::share(std::uint64_t offset, std::size_t size) const {
  if (size < kMinSharedBytes) return {};
  const Tensor& source = run_at(offset)->tensor;
  const std::span<const std::byte> stored = as_stored(offset, size);
  return source.frozen() && !stored.empty() ? Buffer{stored, source.storage()} : Buffer();
}

Buffer Payload::read(std::uint64_t offset, std::size_t limit, BufferPool& pool) const {
  const std::size_t size = std::min<std::uint64_t>(limit, bytes_ - offset);
  if (size == 0) return {};
  if (Buffer shared = share(offset, size); shared.keep) return shared;
  std::shared_ptr<Storage> copy = pool.allocate(size);
  read(offset, {copy->data(), size});
  return {{copy->data(), size}, std::move(copy)};
}

// Calls read_run(tensor, first element, count, dtype, where to) for each run. The gaps are zeroed, since a
// pooled buffer still holds someone else's data.
template <class F>
void Payload::fill(std::uint64_t offset, std::span<std::byte> to, F read_run) const {
  std::size_t written = 0;
  for_each_overlap(offset, to.size(),
                   [&](const Run& from, std::int64_t first, std::int64_t count, std::size_t at) {
                     std::memset(to.data() + written, 0, at - written);
                     read_run(from.tensor, first, count, from.dtype, to.data() + at);
                     written = at + static_cast<std::size_t>(count) * size_of(from.dtype);
                   });
  std::memset(to.data() + written, 0, to.size() - written);
}

void Payload::read(std::uint64_t offset, std::span<std::byte> to) const { fill(offset, to, read_elements); }

bool Payload::read_finite(std::uint64_t offset, std::span<std::byte> to) const {
  bool finite = true;
  fill(offset, to, [&finite](const auto&... run) { finite &= read_finite_elements(run...); });
  return finite;
}

bool Payload::is_finite(std::uint64_t offset, std::size_t size) const {
  bool finite = true;
  for_each_overlap(offset, size,
                   [&finite](const Run& run, std::int64_t first, std::int64_t count, std::size_t) {
                     finite = finite && elements_are_finite(run.tensor, first, count, run.dtype);
                   });
  return finite;
}

void Payload::check_with(std::shared_ptr<FiniteCheck> check) {
  share_ = check->add(*this);
  check_ = std::move(check);
}

void Payload::prepare_chunk(std::uint64_t offset, std::size_t size, std::span<std::byte> to) const {
  if (check_) return check_->pass(share_, offset, size, to);
  if (!to.empty()) read(offset, to);
}

void Payload::copy_to(const Payload& sink, std::uint64_t offset, std::size_t size) const {
  sink.for_each_overlap(
      offset, size, [&](const Run& run, std::int64_t first, std::int64_t count, std::size_t at) {
        const std::span to(run.tensor.mutable_data() + first, static_cast<std::size_t>(count));
        const std::span<const std::byte> from = as_stored(offset + at, to.size());
        if (from.data() == to.data()) return;  // it was made there
        if (from.empty() || bytes_ <= kLargestCached) return read(offset + at, to);
        cpu::copy_streaming(from.data(), to.data(), to.size());
      });
}

void Payload::require_chunk(std::uint64_t offset, std::uint64_t size) const {
  if (size == bytes_ - offset || (size < bytes_ - offset && size % kAlignment == 0)) return;
  throw invalid_argument("its payload has a chunk of the wrong size");
}

void Payload::write(std::uint64_t offset, std::span<const std::byte> chunk) const {
  for_each_overlap(
      offset, chunk.size(), [&](const Run& to, std::int64_t first, std::int64_t count, std::size_t at) {
        if (bytes_ > kLargestCached && !stored_bytes(to).empty()) {
          const std::size_t width = size_of(to.dtype);
          cpu::copy_streaming(chunk.data() + at, to.tensor.mutable_data() + first * width, count * width);
        } else if (feeds_.empty() || to.tensor.device().is_host()) {
          write_elements(to.tensor, first, count, to.dtype, chunk.data() + at);
        } else {
          const auto feed = std::ranges::find(feeds_, to.tensor.device(), &Feed::device);
          (*feed)->write({&to.tensor, first, count, to.dtype, at}, chunk.data());
        }
      });
}

void Payload::snapshot() {
  for (Run& run : runs_) {
    if (run.tensor.device().is_host()) run.tensor = std::move(run.tensor).snapshot();
  }
}

std::uint64_t PayloadReader::size() const { return buffer_ ? buffer_->size() : 0; }

Tensor PayloadReader::next(DType dtype, Shape shape) {
  const std::uint64_t bytes = static_cast<std::uint64_t>(element_count(shape)) * size_of(dtype);
  if (bytes == 0) return Tensor::empty(std::move(shape), dtype);
  if (pieces_taken_ < pieces_.size()) {
    const Tensor& piece = pieces_[pieces_taken_++];
    if (piece.bytes() != bytes) throw invalid_argument("a piece of the payload is not of its tensor's size");
    return {piece.storage(), static_cast<std::size_t>(piece.data() - piece.storage()->data()), dtype,
            std::move(shape)};
  }
  const std::uint64_t begin = aligned(offset_);
  offset_ = begin + bytes;
  if (offset_ > size()) throw invalid_argument("the payload is shorter than its tensors");
  return {buffer_, begin, dtype, std::move(shape)};
}

void PayloadReader::finish() const {
  if (offset_ != size() || pieces_taken_ != pieces_.size())
    throw invalid_argument("the payload is longer than its tensors");
}

}  // namespace tensorhold
