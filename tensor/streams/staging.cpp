#include "tensor/streams/staging.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/integers.h"
#include "tensor/elements.h"
#include "tensor/gpu/access.h"
#include "tensor/gpu/gpu.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using Purpose = StreamPool::Purpose;

Gpu& gpu_of(const Tensor& tensor) { return Gpu::of(tensor.device()); }

std::vector<const Tensor*> tensors_of(std::span<const StagedRun> runs) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(runs.size());
  for (const StagedRun& run : runs) {
    check_run(*run.tensor, run.first, run.count);
    tensors.push_back(run.tensor);
  }
  return tensors;
}

// The run's elements in `pinned`, from its element `first` on.
GpuView host_side(const StagedRun& run, const Tensor& pinned, std::int64_t first = 0) {
  return GpuView::of(Tensor(pinned.storage(), run.offset, run.dtype, {run.count}), first);
}

// `host` itself, if it is pinned.
Tensor pinned_for(Gpu& gpu, const Tensor& host) {
  if (gpu.pinned().owns(*host.storage())) return host;
  Tensor pinned = gpu.pinned().empty(host.shape(), host.dtype());
  std::memcpy(pinned.mutable_data(), host.data(), host.bytes());
  return pinned;
}

// Copies the runs out of `pinned`, and holds it until then.
void send_staged(const Tensor& pinned, std::span<const StagedRun> runs, Stream stream, bool follows_users) {
  const Access access(stream, {.writes = tensors_of(runs), .follows_users = follows_users});
  for (const StagedRun& run : runs)
    access.copy(host_side(run, pinned), GpuView::of(*run.tensor, run.first), run.count);
  Gpu::of(stream.device()).watcher().when_passed(stream, [pinned](const std::optional<Error>&) {});
}

// Copies what the runs have between the bytes `begin` and `end` of `pinned`.
void fetch_staged(const Access& access, std::span<const StagedRun> runs, const Tensor& pinned,
                  std::size_t begin, std::size_t end) {
  for (auto run = std::ranges::upper_bound(runs, begin, {}, &StagedRun::end);
       run != runs.end() && run->offset < end; ++run) {
    const auto element_at = [&run](std::size_t byte) {
      return static_cast<std::int64_t>((std::clamp(byte, run->offset, run->end()) - run->offset) /
                                       size_of(run->dtype));
    };
    const std::int64_t done = element_at(begin);
    access.copy(GpuView::of(*run->tensor, run->first + done), host_side(*run, pinned, done),
                element_at(end) - done);
  }
}

}  // namespace

Download download(std::span<const StagedRun> runs, std::size_t chunk_bytes) {
  const auto divides_chunk = [chunk_bytes](const StagedRun& run) {
    return chunk_bytes % size_of(run.dtype) == 0;
  };
  invariant(chunk_bytes != 0 && std::ranges::all_of(runs, divides_chunk), "a chunk holds whole elements");
  const std::vector<const Tensor*> tensors = tensors_of(runs);
  Gpu& gpu = gpu_of(*tensors.front());
  const std::size_t bytes = runs.back().end();
  Download result{gpu.pinned().empty({static_cast<std::int64_t>(bytes)}, DType::kUInt8), {}};
  // The gaps may travel too, and a pooled buffer still holds someone else's data.
  std::size_t covered = 0;
  for (const StagedRun& run : runs) {
    std::memset(result.host.mutable_data() + covered, 0, run.offset - covered);
    covered = run.end();
  }
  result.host.freeze();

  const Stream origin = Stream::current(gpu.device());
  const Stream lane = gpu.streams().lane(Purpose::kToHost, origin);
  // Behind a backlog, steps would gain nothing.
  const std::size_t steps = gpu.watcher().pending(lane) < kMaxSteps ? kMaxSteps : 1;
  const std::size_t step_bytes = chunk_bytes * divided_up(divided_up(bytes, chunk_bytes), steps);
  {
    const Access access(lane, {.reads = tensors});
    lane.wait(origin);
    for (std::size_t begin = 0; begin < bytes; begin += step_bytes) {
      const std::size_t end = std::min(begin + step_bytes, bytes);
      fetch_staged(access, runs, result.host, begin, end);
      const std::vector<Promise<>> landed(divided_up(end - begin, chunk_bytes));
      for (const Promise<>& chunk : landed) result.chunks.push_back(chunk.future());
      gpu.watcher().when_passed(lane,
                                [landed, pinned = result.host.storage()](const std::optional<Error>& fault) {
                                  for (const Promise<>& chunk : landed)
                                    fault ? chunk.set_error(*fault) : chunk.set_value();
                                });
    }
  }
  // The caller's next kernel may overwrite the tensors.
  if (std::ranges::any_of(tensors, &Tensor::writable)) origin.wait(lane);
  return result;
}

Download download(const Tensor& tensor, std::int64_t first, std::int64_t count, DType dtype,
                  std::size_t chunk_bytes) {
  check_run(tensor, first, count);
  if (count == 0) return {Tensor::empty({0}, dtype).snapshot(), {}};
  Download result = download(std::array{StagedRun{&tensor, first, count, dtype}}, chunk_bytes);
  result.host = Tensor(result.host.storage(), 0, dtype, {count});
  return result;
}

void upload_pinned(const Tensor& to, const Tensor& pinned) {
  send_staged(pinned, std::array{StagedRun{&to, 0, to.size(), pinned.dtype()}}, Stream::current(to.device()),
              /*follows_users=*/true);
}

struct Upload::State {
  std::vector<Tensor> tensors;
  Stream origin;
  Stream lane;
};

Upload::Upload(std::vector<Tensor> tensors) {
  std::vector<const Tensor*> writes;
  writes.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    tensor.mutable_data();  // throws unless it is writable
    writes.push_back(&tensor);
  }
  const Stream origin = Stream::current(tensors.front().device());
  const Stream lane = gpu_of(tensors.front()).streams().lane(Purpose::kToDevice, origin);
  {
    // The upload takes its place among the users' work here, and each piece later only among ours.
    const Access place(lane, {.writes = std::move(writes)});
    lane.wait(origin);
  }
  state_ = std::make_unique<State>(State{std::move(tensors), origin, lane});
}

Upload::Upload(Upload&&) noexcept = default;

Upload::~Upload() {
  if (state_) DeviceStorage::of(state_->tensors.front()).gpu().quietly([this] { hand_back(); });
}

void Upload::hand_back() {
  const std::unique_ptr<const State> state = std::move(state_);
  const StreamEvent landed = StreamEvent::record(state->lane);
  landed.hold_back(state->origin);
  for (const Tensor& tensor : state->tensors) DeviceStorage::of(tensor).hand_back(landed);
}

void Upload::write(std::span<const StagedRun> runs, const Tensor& host) {
  send_staged(pinned_for(Gpu::of(lane().device()), host), runs, lane(), /*follows_users=*/false);
}

void Upload::write(std::int64_t first, std::int64_t count, DType dtype, const std::byte* host) {
  const Tensor& tensor = state_->tensors.front();
  check_run(tensor, first, count);
  if (count == 0) return;
  const StagedRun run{&tensor, first, count, dtype};
  write({&run, 1}, Tensor::wrap(host, DType::kUInt8, {static_cast<std::int64_t>(run.end())}));
}

Stream Upload::lane() const { return state_->lane; }

std::shared_ptr<Storage> spare_pinned(Device gpu, std::size_t bytes) {
  return Gpu::of(gpu).pinned().try_allocate(bytes);
}

std::shared_ptr<Storage> uploaded(const std::shared_ptr<Storage>& host, Device gpu) {
  const Tensor bytes(host, 0, DType::kUInt8, {static_cast<std::int64_t>(host->size())});
  const Tensor copy = Tensor::empty(bytes.shape(), bytes.dtype(), gpu);
  upload_pinned(copy, pinned_for(Gpu::of(gpu), bytes));
  return copy.storage();
}

Future<> pace(Stream stream, std::uint64_t bytes) { return Gpu::of(stream.device()).pace(stream, bytes); }

void send_courier(Device gpu, std::function<void()> work) { Gpu::of(gpu).send_courier(std::move(work)); }

}  // namespace tensorhold
