#include "tensor/storage.h"

#include <utility>

#include "core/recycling.h"
#include "tensor/cpu/host_memory.h"
#include "tensor/gpu/device_storage.h"

namespace tensorhold {
namespace {

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(std::span<std::byte> bytes, bool writable, std::shared_ptr<void> keep)
      : Storage(bytes, Device{}, writable ? Access::kBorrowed : Access::kBorrowedConst),
        keep_(std::move(keep)) {}

 private:
  std::shared_ptr<void> keep_;
};

}  // namespace

std::shared_ptr<Storage> Storage::allocate(std::size_t bytes, Device device) {
  if (device.is_host()) return cpu::allocate_host_memory(bytes, cpu::Fill::kNothing);
  return std::make_shared<DeviceStorage>(bytes, Stream::current(device));
}

std::shared_ptr<Storage> Storage::borrow(std::span<std::byte> bytes, bool writable,
                                         std::shared_ptr<void> keep) {
  return make_recycled<BorrowedStorage>(bytes, writable, std::move(keep));
}

}  // namespace tensorhold
