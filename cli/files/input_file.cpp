#include "cli/files/input_file.h"

#include <algorithm>
#include <filesystem>

#include "cli/batches.h"
#include "cli/files/mapped_file.h"
#include "cli/files/npz.h"
#include "cli/files/shards.h"
#include "cli/files/tensor_keys.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/formats/npy.h"

namespace tensorhold::cli {
namespace {

TensorFile read_by_content(const std::filesystem::path& path, const std::optional<std::string>& key) {
  if (std::error_code ignored; is_directory(path, ignored)) return read_folder(path);
  const std::shared_ptr<Storage> file = map_file(path);
  if (is_npy(*file)) return {{{"", read_npy(file)}}};
  if (is_zip(*file)) return {read_npz(*file, key)};
  return is_index(*file, path) ? read_indexed(*file, path.parent_path()) : read_safetensors_file(file);
}

}  // namespace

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
