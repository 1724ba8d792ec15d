#include "tensor/gpu/pinned_pool.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <vector>

#include "core/integers.h"
#include "tensor/gpu/gpu.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

std::size_t pinned_room_for(std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  return divided_up(std::max<std::size_t>(bytes, 1), kAlignment) * kAlignment;
}

// Doubling bounds what the slabs that are outgrown add up to. Large ones would waste too much by it.
std::size_t slab_bytes_for(std::size_t room) {
  constexpr std::size_t kLargestStep = std::size_t{128} << 20;
  return room > kLargestStep ? divided_up(room, kLargestStep) * kLargestStep
                             : std::bit_ceil(std::max(room, PinnedPool::kMinSlabBytes));
}

}  // namespace

class PinnedPool::Loan final : public Storage {
 public:
  Loan(PinnedPool& pool, std::byte* start, std::size_t bytes)
      : Storage({start, bytes}, Device{}, Access::kOwned), pool_(pool) {}

  ~Loan() override {
    pool_.gpu_.quietly([this] { pool_.give_back(data(), pinned_room_for(size())); });
  }

  const PinnedPool& pool() const { return pool_; }

 private:
  PinnedPool& pool_;
};

Tensor PinnedPool::empty(Shape shape, DType dtype) {
  const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
  std::shared_ptr<Storage> buffer = try_allocate(bytes);
  return {buffer ? std::move(buffer) : grow(bytes), 0, dtype, std::move(shape)};
}

// From the smallest gap that fits, so that small buffers leave the large slabs whole.
std::shared_ptr<Storage> PinnedPool::try_allocate(std::size_t bytes) {
  const std::size_t room = pinned_room_for(bytes);
  const std::lock_guard lock(mutex_);
  const auto best = gaps_by_size_.lower_bound({room, nullptr});
  if (best == gaps_by_size_.end()) return nullptr;
  const auto [size, start] = *best;
  remove_gap(gaps_.find(start));
  add_gap(start + room, size - room);
  return std::make_shared<Loan>(*this, start, bytes);
}

std::shared_ptr<Storage> PinnedPool::grow(std::size_t bytes) {
  release_idle(kMaxOutgrownBytes);
  const std::size_t room = pinned_room_for(bytes);
  const std::size_t size = slab_bytes_for(room);
  std::byte* start = gpu_.backend().allocate_pinned(size);
  bytes_ += size;
  const std::lock_guard lock(mutex_);
  slabs_.emplace(start, size);
  add_gap(start + room, size - room);
  return std::make_shared<Loan>(*this, start, bytes);
}

bool PinnedPool::owns(const Storage& storage) const {
  const auto* loan = dynamic_cast<const Loan*>(&storage);
  return loan != nullptr && &loan->pool() == this;
}

// Two slabs may lie end to end, but one copy cannot span them.
void PinnedPool::give_back(std::byte* start, std::size_t bytes) {
  std::byte* end = start + bytes;
  const std::lock_guard lock(mutex_);
  if (const auto after = gaps_.find(end); after != gaps_.end() && !slabs_.contains(end)) {
    end += after->second;
    remove_gap(after);
  }
  if (const auto next = gaps_.lower_bound(start); next != gaps_.begin() && !slabs_.contains(start)) {
    if (const auto before = std::prev(next); before->first + before->second == start) {
      start = before->first;
      remove_gap(before);
    }
  }
  add_gap(start, static_cast<std::size_t>(end - start));
}

void PinnedPool::release_idle(std::size_t tolerated_bytes) {
  const std::lock_guard lock(mutex_);
  std::vector<Ranges::iterator> idle;
  std::size_t idle_bytes = 0;
  for (const auto& [start, size] : slabs_) {
    const auto gap = gaps_.find(start);
    if (gap == gaps_.end() || gap->second != size) continue;
    idle.push_back(gap);
    idle_bytes += size;
  }
  if (idle_bytes <= tolerated_bytes) return;
  for (const Ranges::iterator gap : idle) {
    gpu_.tidy([this, slab = *gap] {
      bytes_ -= slab.second;
      gpu_.backend().release_pinned(slab.first);
    });
    slabs_.erase(gap->first);
    remove_gap(gap);
  }
}

void PinnedPool::add_gap(std::byte* start, std::size_t bytes) {
  if (bytes == 0) return;
  gaps_.emplace(start, bytes);
  gaps_by_size_.emplace(bytes, start);
}

void PinnedPool::remove_gap(Ranges::iterator gap) {
  gaps_by_size_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace tensorhold
