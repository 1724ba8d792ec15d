// The memory behind tensors.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "core/internals.h"
#include "tensorhold/device.h"

namespace tensorhold {

// A block of bytes on one device, always held by shared_ptr. Subclasses say how it is given back.
class Storage {
 public:
  // Uninitialised, and aligned to at least 16 bytes. Throws kResourceExhausted.
  static std::shared_ptr<Storage> allocate(std::size_t bytes, Device device = {});

  // Someone else's host memory, which `keep` keeps alive if it is given.
  static std::shared_ptr<Storage> borrow(std::span<std::byte> bytes, bool writable,
                                         std::shared_ptr<void> keep);

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  Device device() const { return device_; }

  bool borrowed() const { return access() == Access::kBorrowed || access() == Access::kBorrowedConst; }
  bool writable() const { return access() == Access::kOwned || access() == Access::kBorrowed; }
  bool frozen() const { return access() == Access::kFrozen; }

  // Whether a pool may hand it out again.
  virtual bool is_reusable() const { return true; }

  // Only for memory that is not borrowed. Thawing is for its sole holder.
  void freeze() { access_.store(Access::kFrozen, std::memory_order_relaxed); }
  void thaw() { access_.store(Access::kOwned, std::memory_order_relaxed); }

  bool budgeted = false;  // whether it is charged to an owner; set by whoever makes it

 protected:
  enum class Access : std::uint8_t { kOwned, kFrozen, kBorrowed, kBorrowedConst };

  Storage(std::span<std::byte> bytes, Device device, Access access)
      : bytes_(bytes), device_(device), access_(access) {}

 private:
  Access access() const { return access_.load(std::memory_order_relaxed); }

  std::span<std::byte> bytes_;
  Device device_;
  std::atomic<Access> access_;
};

}  // namespace tensorhold
