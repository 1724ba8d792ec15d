#include "input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "batches.h"
#include "core/fail.h"
#include "core/text.h"
#include "progress.h"
#include "tensor/npy.h"
#include "tensor/safetensors.h"
#include "tensor/storage.h"

namespace tensorhold::cli {
namespace {

Error last_error() { return unavailable("{}", std::generic_category().message(errno)); }

std::shared_ptr<Storage> map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw last_error();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });

  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) throw last_error();
  if (S_ISDIR(facts.st_mode)) throw unavailable("it is a folder; name a .safetensors or .npy file in it");
  if (!S_ISREG(facts.st_mode)) throw unavailable("it is a pipe or a device; save it as a file first");
  const auto size = static_cast<std::size_t>(facts.st_size);
  if (size == 0) throw unavailable("the file is empty");

  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw last_error();
  return Storage::borrow({static_cast<std::byte*>(start), size}, false,
                         {start, [size](void* mapped) { munmap(mapped, size); }});
}

}  // namespace

Tensors read_tensor_file(const std::string& path) {
  try {
    const std::shared_ptr<Storage> file = map_file(path);
    Tensors tensors = is_npy(*file) ? Tensors{{"", read_npy(file)}} : read_safetensors(file);
    if (tensors.empty()) throw unavailable("it holds no tensors");
    return tensors;
  } catch (const Error& error) {
    throw unavailable("cannot read '{}': {}", printable(path), error.what());
  }
}

void read_ahead(const Tensors& tensors) {
  constexpr std::size_t kPageBytes = 4096;
  Progress progress("reading");
  const std::uint64_t total = bytes_of(tensors);
  std::uint64_t done = 0;
  for (const auto& [key, tensor] : tensors) {
    // In either order of axes, the elements lie together from the first one on.
    const volatile std::byte* const elements = tensor.data();
    const std::size_t bytes = tensor.bytes();
    for (std::size_t at = 0; at < bytes; at += kPageBytes) {
      [[maybe_unused]] const std::byte touched = elements[at];
      progress.update(done + std::min(at + kPageBytes, bytes), total);
    }
    done += bytes;
  }
}

}  // namespace tensorhold::cli
