#include "tensor/buffer_pool.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <list>
#include <mutex>
#include <utility>

#include "core/process.h"
#include "tensor/devices.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

// Eight sizes from each power of two to the next, so a block is at most an eighth too big.
struct SizeClass {
  static constexpr int kStepBits = 3;

  constexpr explicit SizeClass(std::size_t wanted) {
    const std::size_t shift = std::bit_width((wanted - 1) >> (kStepBits + 1));
    const std::size_t steps = ((wanted - 1) >> shift) + 1;
    bytes = steps << shift;
    rank = (shift << kStepBits) + steps;
  }

  std::size_t bytes = 0;
  std::size_t rank = 0;  // consecutive from one class to the next
};

constexpr std::size_t shelf_of(std::size_t bytes) {
  return SizeClass(bytes).rank - SizeClass(BufferPool::kMinPooledBytes).rank;
}

struct Block {
  std::shared_ptr<Storage> memory;
  std::uint64_t trims_at_return = 0;
};

// Blocks move between lists by splicing, so that nothing is allocated or freed under the lock, and
// giving one back cannot fail.
using Blocks = std::list<Block>;

}  // namespace

struct BufferPool::Shelves {
  class Loan;

  // The most recently returned block of its class, whose bytes are the likeliest to be cached, or none.
  Blocks take(std::size_t bytes) {
    Blocks taken;
    const std::lock_guard lock(mutex);
    if (Blocks& shelf = idle[shelf_of(bytes)]; !shelf.empty()) {
      idle_bytes -= shelf.front().memory->size();
      taken.splice(taken.end(), shelf, shelf.begin());
    }
    return taken;
  }

  // Leaves the block with the caller if there is no room for it.
  void put(Blocks& one) {
    const std::size_t bytes = one.front().memory->size();
    const std::lock_guard lock(mutex);
    if (idle_bytes + bytes > kMaxIdleBytes) return;
    idle_bytes += bytes;
    one.front().trims_at_return = trims;
    Blocks& shelf = idle[shelf_of(bytes)];
    shelf.splice(shelf.begin(), one);
  }

  Blocks take_stale() {
    Blocks stale;
    const std::lock_guard lock(mutex);
    for (Blocks& shelf : idle) {
      while (!shelf.empty() && shelf.back().trims_at_return < trims) {
        idle_bytes -= shelf.back().memory->size();
        stale.splice(stale.end(), shelf, std::prev(shelf.end()));
      }
    }
    ++trims;
    return stale;
  }

  const ProcessStamp process;
  std::mutex mutex;  // guards all below
  std::array<Blocks, shelf_of(kMaxIdleBytes) + 1> idle;
  std::size_t idle_bytes = 0;
  std::uint64_t trims = 0;
};

// The start of a block, which goes back to its shelf when the last holder lets go.
class BufferPool::Shelves::Loan final : public Storage {
 public:
  Loan(Blocks one, std::size_t bytes, const std::shared_ptr<Shelves>& shelves)
      : Storage({one.front().memory->data(), bytes}, Device{}, Access::kOwned),
        one_(std::move(one)),
        shelves_(shelves) {
    budgeted = one_.front().memory->budgeted;
  }

  ~Loan() override {
    const auto shelves = shelves_.lock();
    if (shelves && !shelves->process.inherited() && one_.front().memory->is_reusable()) shelves->put(one_);
  }

 private:
  Blocks one_;
  std::weak_ptr<Shelves> shelves_;
};

BufferPool::BufferPool() : BufferPool([](std::size_t bytes) { return Storage::allocate(bytes); }) {}

// A child abandons the shelves: a thread of its parent may have been changing them at the fork().
BufferPool::BufferPool(Source source)
    : source_(std::move(source)), shelves_(new Shelves, [](const Shelves* shelves) {
        if (!shelves->process.inherited()) delete shelves;
      }) {}

BufferPool::~BufferPool() = default;

std::shared_ptr<Storage> BufferPool::allocate(std::size_t bytes) {
  if (bytes < kMinPooledBytes || bytes > kMaxIdleBytes || shelves_->process.inherited()) {
    return source_(bytes);
  }
  Blocks one = shelves_->take(bytes);
  if (one.empty()) one.push_back({source_(SizeClass(bytes).bytes)});
  if (!one.front().memory) return nullptr;
  return std::make_shared<Shelves::Loan>(std::move(one), bytes, shelves_);
}

Tensor BufferPool::empty(Shape shape, DType dtype) {
  const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
  return {allocate(bytes), 0, dtype, std::move(shape)};
}

void BufferPool::trim() {
  if (!shelves_->process.inherited()) shelves_->take_stale().clear();
}

void BufferPool::clear() {
  trim();
  trim();
}

void BufferPool::on_tick(Time now) {
  constexpr Duration kTrimPeriod = std::chrono::seconds(5);
  if (now < next_trim_.load()) return;
  next_trim_ = now + kTrimPeriod;
  trim();
  trim_devices_every(kTrimPeriod, now);
}

Time BufferPool::next_trim() const {
  return idle_bytes() > 0 || !devices_in_use().empty() ? next_trim_.load() : kNever;
}

std::size_t BufferPool::idle_bytes() const {
  if (shelves_->process.inherited()) return 0;
  const std::lock_guard lock(shelves_->mutex);
  return shelves_->idle_bytes;
}

}  // namespace tensorhold
