#include "tensor/gpu/device_storage.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

std::span<std::byte> allocate_on(Stream stream, std::size_t bytes) {
  Gpu& gpu = Gpu::of(stream.device());
  gpu.throw_error();
  return {bytes != 0 ? gpu.memory().allocate(bytes, stream) : nullptr, bytes};
}

}  // namespace

// The allocation counts as a write: before that point of its stream, the block is still someone else's.
DeviceStorage::DeviceStorage(std::size_t bytes, Stream home)
    : Storage(allocate_on(home, bytes), home.device(), Access::kOwned), gpu_(Gpu::of(device())), home_(home) {
  gpu_.quietly([this] { last_write_ = StreamEvent::record(home_); });
}

DeviceStorage::DeviceStorage(std::span<std::byte> bytes, bool writable, Stream home,
                             std::shared_ptr<void> keep)
    : Storage(bytes, home.device(), writable ? Access::kBorrowed : Access::kBorrowedConst),
      gpu_(Gpu::of(device())),
      home_(home),
      keep_(std::move(keep)) {
  require_not_captured(home_);
  // A kernel that followed a wrong pointer would end every use of the GPU in this process.
  if (!bytes.empty() && !(gpu_.backend().holds(&bytes.front()) && gpu_.backend().holds(&bytes.back()))) {
    throw invalid_argument(
        "the {} bytes to wrap are not memory of '{}'; pass a stream of the device they are on", bytes.size(),
        device().to_string());
  }
}

DeviceStorage::DeviceStorage(Heir /*heir*/, DeviceStorage& dropped)
    : Storage({dropped.data(), dropped.size()}, dropped.device(),
              dropped.borrowed() ? Access::kBorrowedConst : Access::kFrozen),
      gpu_(dropped.gpu_),
      home_(dropped.home_),
      is_heir_(true),
      keep_(std::move(dropped.keep_)),
      last_write_(std::move(dropped.last_write_)),
      reads_(std::move(dropped.reads_)),
      consumers_(std::move(dropped.consumers_)) {}

// Nobody else can reach the record any more, so this needs no records_mutex(), and may run under it.
DeviceStorage::~DeviceStorage() {
  gpu_.quietly([this] {
    DeviceMemory& memory = gpu_.memory();
    if (!borrowed() && !is_heir_) memory.count_released(size());
    if (may_call_driver() && !is_in_a_capture()) return borrowed() ? return_to_lender() : release();
    memory.put_off(std::make_unique<DeviceStorage>(Heir(), *this));
    if (!may_call_driver()) gpu_.send_courier([&memory] { memory.sweep(); });
  });
}

// A garbage collector may drop a tensor at any moment, which must not spoil the graph. Borrowed memory that
// nothing keeps alive is given back by doing nothing.
bool DeviceStorage::is_in_a_capture() const {
  const auto captured = [](Stream stream) {
    return Gpu::of(stream.device()).backend().is_captured(stream.native());
  };
  if (borrowed() && !keep_) return false;
  return (!borrowed() && captured(home_)) || std::ranges::any_of(consumers_, captured);
}

void DeviceStorage::release() {
  if (size() == 0) return;
  // Released on its home, the block can be reused there at once.
  const Stream stream = used_only_on(home_) ? home_ : reclaimer();
  stream.wait(home_);
  await_all(stream);
  gpu_.memory().release(data(), stream);
}

void DeviceStorage::return_to_lender() {
  if (!keep_ || (!last_write_ && reads_.empty() && consumers_.empty())) return;
  const Stream stream = reclaimer();
  await_all(stream);
  gpu_.memory().let_go(std::move(keep_), stream);
}

// Waits for the users of memory that several streams used, so that none of them waits for another. It goes
// by the stream that is likeliest to be slow, so that one holds up little but its own memory.
Stream DeviceStorage::reclaimer() const {
  const bool ours = !consumers_.empty() && !borrowed() && consumers_.back().device() == device();
  return gpu_.streams().lane(StreamPool::Purpose::kReclaim, ours ? consumers_.back() : home_);
}

bool DeviceStorage::used_only_on(Stream stream) const {
  return last_write_.is_on(stream) &&
         std::ranges::all_of(reads_, [&](const StreamEvent& read) { return read.is_on(stream); }) &&
         std::ranges::all_of(consumers_, [&](Stream consumer) { return consumer == stream; });
}

void DeviceStorage::await_all(Stream stream) const {
  await_write(stream);
  await_reads(stream);
  await_consumers(stream);
}

void DeviceStorage::await_write(Stream stream) const { last_write_.hold_back(stream); }

void DeviceStorage::await_reads(Stream stream) const {
  for (const StreamEvent& read : reads_) read.hold_back(stream);
}

void DeviceStorage::await_consumers(Stream stream) const {
  for (const Stream consumer : consumers_) stream.wait(consumer);
}

void DeviceStorage::await_lenders(Stream stream, std::span<const Tensor* const> tensors) {
  std::vector<Stream> awaited;
  for (const Tensor* tensor : tensors) {
    const DeviceStorage& storage = of(*tensor);
    if (!storage.borrowed() || std::ranges::find(awaited, storage.home_) != awaited.end()) continue;
    stream.wait(awaited.emplace_back(storage.home_));
  }
}

void DeviceStorage::note_read(const StreamEvent& event) {
  std::erase_if(reads_, [&](const StreamEvent& earlier) { return earlier.shares_stream_with(event); });
  reads_.push_back(event);
}

void DeviceStorage::note_consumer(Stream stream) {
  if (std::ranges::find(consumers_, stream) == consumers_.end()) consumers_.push_back(stream);
}

void DeviceStorage::hand_back(const StreamEvent& event) const {
  if (borrowed()) event.hold_back(home_);
}

}  // namespace tensorhold
