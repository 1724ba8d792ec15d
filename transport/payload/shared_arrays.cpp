#include "transport/payload/shared_arrays.h"

#include <map>
#include <vector>

#include "core/fail.h"
#include "core/process.h"

namespace tensorhold {
namespace {

constexpr std::size_t kCommonBytes = std::size_t{2} << 20;
constexpr std::size_t kCacheLine = 64;

struct Known {
  std::mutex mutex;  // guards by_end; no array is dropped under it
  std::map<const std::byte*, std::weak_ptr<SharedArray>> by_end;
};
std::atomic<std::size_t> alive = 0;

}  // namespace

std::shared_ptr<SharedArray> SharedArray::at(const void* address) {
  if (alive.load(std::memory_order_relaxed) == 0) return nullptr;
  const auto* const byte = static_cast<const std::byte*>(address);
  auto& known = process_wide<Known>();
  std::unique_lock lock(known.mutex);
  const auto next = known.by_end.upper_bound(byte);
  std::shared_ptr<SharedArray> array = next != known.by_end.end() ? next->second.lock() : nullptr;
  lock.unlock();
  return array && std::less_equal()(array->data(), byte) ? array : nullptr;
}

SharedArray::SharedArray(std::shared_ptr<cpu::SharedRegion> region, std::size_t offset, std::size_t bytes)
    : Storage({region->data() + offset, bytes}, Device{}, Access::kBorrowed), region_(std::move(region)) {
  ++alive;
}

SharedArray::~SharedArray() {
  auto& known = process_wide<Known>();
  const std::lock_guard lock(known.mutex);
  known.by_end.erase(data() + size());
  --alive;
}

void SharedArray::require_usable() const {
  if (stamp_.inherited()) {
    throw already_closed("this array from empty() belongs to the parent process; make another after fork()");
  }
  if (retired_) {
    throw already_closed(
        "this array from empty() was part of a request that was given up, so an owner may still use it; make "
        "another");
  }
}

void require_usable_memory(const void* address) {
  if (const std::shared_ptr<SharedArray> array = SharedArray::at(address)) array->require_usable();
}

std::shared_ptr<SharedArray> SharedArrays::allocate(std::size_t bytes) {
  std::shared_ptr<cpu::SharedRegion> region;
  std::size_t offset = 0;
  if (bytes > kCommonBytes / 4) {
    region = cpu::SharedRegion::create(bytes);
  } else {
    const std::lock_guard lock(mutex_);
    region = common_.lock();
    if (!region || used_ + bytes > kCommonBytes) {
      common_ = region = cpu::SharedRegion::create(kCommonBytes);
      used_ = 0;
    }
    offset = std::exchange(used_, (used_ + bytes + kCacheLine - 1) / kCacheLine * kCacheLine);
  }
  if (!region) return nullptr;

  auto array = std::make_shared<SharedArray>(std::move(region), offset, bytes);
  auto& known = process_wide<Known>();
  const std::lock_guard lock(known.mutex);
  known.by_end[array->data() + bytes] = array;
  return array;
}

BufferPool::Source staging_arrays() {
  constexpr std::size_t kMostArrays = 8;
  constexpr std::size_t kLargestArray = std::size_t{16} << 20;
  struct Supply {
    std::mutex mutex;  // guards `made`
    std::vector<std::weak_ptr<SharedArray>> made;
    SharedArrays arrays;
  };
  return [supply = std::make_shared<Supply>()](std::size_t bytes) -> std::shared_ptr<Storage> {
    const std::lock_guard lock(supply->mutex);
    std::erase_if(supply->made, [](const auto& array) { return array.expired(); });
    if (supply->made.size() == kMostArrays || bytes > kLargestArray) return nullptr;
    std::shared_ptr<SharedArray> array = supply->arrays.allocate(bytes);
    supply->made.push_back(array);
    return array;
  };
}

}  // namespace tensorhold
