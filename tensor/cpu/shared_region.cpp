#include "tensor/cpu/shared_region.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace tensorhold::cpu {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

std::span<std::byte> map(const Descriptor& file, std::size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return {};
  madvise(start, bytes, MADV_HUGEPAGE);  // a hint, which most systems pass over for shared memory
  return {static_cast<std::byte*>(start), bytes};
}

// The kernel treats the region as a file, and raises a signal if it exceeds the limit on file sizes. It also
// accepts a region larger than all memory, and later kills some process.
bool is_plausible(std::size_t bytes) {
  static const std::uint64_t usable = usable_memory_bytes();
  rlimit limit{};
  return bytes <= usable / 2 && getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

std::shared_ptr<SharedRegion> SharedRegion::create(std::size_t bytes, const char* name) {
  if (!is_plausible(bytes)) return nullptr;
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, static_cast<off_t>(bytes))) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    return nullptr;
  }
  const std::span<std::byte> mapped = map(file, bytes);
  return mapped.empty() ? nullptr : std::make_shared<SharedRegion>(mapped, std::move(file));
}

std::shared_ptr<SharedRegion> SharedRegion::adopt(const Descriptor& file) {
  constexpr off_t kBlockBytes = 512;
  struct stat status{};
  struct statfs system{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals || fstatfs(file.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC || fstat(file.get(), &status) != 0 ||
      status.st_blocks < status.st_size / kBlockBytes) {
    return nullptr;
  }
  const std::span<std::byte> mapped = map(file, static_cast<std::size_t>(status.st_size));
  if (mapped.empty()) return nullptr;
  auto region = std::make_shared<SharedRegion>(mapped, Descriptor());
  region->keep_from_children();
  return region;
}

SharedRegion::~SharedRegion() {
  if (!stamp_.inherited() || children_see_it_) munmap(data(), size());
}

void SharedRegion::keep_from_children() {
  file_ = Descriptor();
  children_see_it_ = madvise(data(), size(), MADV_DONTFORK) != 0;
}

}  // namespace tensorhold::cpu
