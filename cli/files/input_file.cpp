#include "cli/files/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "cli/files/readers.h"
#include "cli/files/tensors.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/formats/npy.h"

namespace tensorhold::cli {
namespace {

Error last_error() { return unavailable("{}", std::generic_category().message(errno)); }

TensorFile read_by_content(const std::filesystem::path& path, const std::optional<std::string>& key) {
  if (std::error_code ignored; is_directory(path, ignored)) return read_folder(path);
  const std::shared_ptr<Storage> file = map_file(path);
  if (is_npy(*file)) return {{{"", read_npy(file)}}};
  if (is_zip(*file)) return {read_npz(*file, key)};
  return is_index(*file, path) ? read_indexed(*file, path.parent_path()) : read_safetensors_file(file);
}

}  // namespace

std::shared_ptr<Storage> map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw last_error();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });

  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) throw last_error();
  if (S_ISDIR(facts.st_mode)) throw unavailable("it is a folder");
  if (!S_ISREG(facts.st_mode)) throw unavailable("it is a pipe or a device; save it as a file first");
  const auto size = static_cast<std::size_t>(facts.st_size);
  if (size == 0) throw unavailable("the file is empty");

  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw last_error();
  return Storage::borrow({static_cast<std::byte*>(start), size}, false,
                         {start, [size](void* mapped) { munmap(mapped, size); }});
}

TensorFile read_safetensors_file(const std::shared_ptr<Storage>& file) {
  return {read_safetensors(file), read_safetensors_metadata(*file)};
}

TensorFile read_tensor_file(const std::string& path, const std::optional<std::string>& key) {
  TensorFile file;
  try {
    file = read_by_content(path, key);
    if (file.tensors.empty()) throw unavailable("it holds no tensors");
  } catch (const Error& error) {
    throw unavailable("cannot read '{}': {}", printable(path), error.what());
  }
  if (!key) return file;
  const bool is_bare = file.tensors.size() == 1 && file.tensors.front().first.empty();
  const Tensor picked = is_bare ? file.tensors.front().second : tensor_named(file.tensors, *key, path);
  file.tensors = {{*key, picked}};
  return file;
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
