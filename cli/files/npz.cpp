// Reads NumPy's .npz format.
#include <zip.h>

#include <algorithm>
#include <set>

#include "cli/files/readers.h"
#include "cli/files/tensors.h"
#include "cli/render/progress.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/formats/npy.h"

namespace tensorhold::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

struct ArchivedArray {
  std::string key;
  zip_uint64_t index = 0;
  zip_uint64_t bytes = 0;
};

Archive open_archive(const Storage& file) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = zip_source_buffer_create(file.data(), file.size(), 0, &error);
  zip_t* const archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return {archive, zip_discard};
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  zip_source_free(source);
  throw invalid_argument("the zip archive is damaged or cut short ({})", cause);
}

std::vector<ArchivedArray> arrays_in(zip_t* archive) {
  constexpr std::string_view kSuffix = ".npy";
  std::vector<ArchivedArray> arrays;
  std::set<std::string_view> names;
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive, 0));
  for (zip_uint64_t index = 0; index < count; ++index) {
    zip_stat_t facts;
    if (zip_stat_index(archive, index, 0, &facts) != 0) throw invalid_argument("{}", zip_strerror(archive));
    const std::string_view name = facts.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with("data.pkl")) {
      throw invalid_argument(
          "this is a zip archive as torch.save makes (.bin, .pt); load it with torch, and save it with "
          "safetensors.torch.save_file");
    }
    if (!name.ends_with(kSuffix)) {
      throw invalid_argument("this zip archive is no .npz, since it holds '{}'; unpack it first",
                             printable(name));
    }
    if (!names.insert(name).second) throw invalid_argument("the archive has '{}' twice", printable(name));
    arrays.push_back({std::string(name.substr(0, name.size() - kSuffix.size())), index, facts.size});
  }
  return arrays;
}

template <class F>
std::shared_ptr<Storage> unpack_array(zip_t* archive, const ArchivedArray& array, F on_bytes) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> entry(zip_fopen_index(archive, array.index, 0),
                                                                 zip_fclose);
  if (!entry) throw invalid_argument("{}", zip_strerror(archive));
  const auto read = [&entry](std::byte* to, std::size_t most) {
    const zip_int64_t got = zip_fread(entry.get(), to, most);
    if (got < 0) throw invalid_argument("it is damaged ({})", zip_file_strerror(entry.get()));
    return static_cast<std::size_t>(got);
  };

  std::shared_ptr<Storage> unpacked = Storage::allocate(array.bytes);
  for (std::size_t at = 0; at < array.bytes;) {
    const std::size_t got = read(unpacked->data() + at, std::min(kBatchBytes, array.bytes - at));
    if (got == 0) throw invalid_argument("it is shorter than the archive says");
    at += got;
    on_bytes(got);
  }
  // The checksum is compared only by a read that meets the end.
  if (std::byte more{}; read(&more, 1) != 0) throw invalid_argument("it is longer than the archive says");
  return unpacked;
}

}  // namespace

// The length that starts a safetensors file may look like the signature, but its fifth byte is zero.
bool is_zip(const Storage& file) {
  const std::string_view bytes = text_of(file);
  return bytes.starts_with("PK\x05\x06") ||
         (bytes.starts_with("PK\x03\x04") && bytes.size() > 4 && bytes[4] != 0);
}

Tensors read_npz(const Storage& file, const std::optional<std::string>& only) {
  const Archive archive = open_archive(file);
  std::vector<ArchivedArray> arrays = arrays_in(archive.get());
  if (only && std::ranges::count(arrays, *only, &ArchivedArray::key) > 0) {
    std::erase_if(arrays, [&only](const ArchivedArray& array) { return array.key != *only; });
  }
  std::uint64_t total = 0;
  for (const ArchivedArray& array : arrays) total += array.bytes;

  Progress progress("unpacking");
  std::uint64_t done = 0;
  const auto count = [&](std::size_t bytes) { progress.update(done += bytes, total); };
  Tensors tensors;
  for (const ArchivedArray& array : arrays) {
    try {
      tensors.emplace_back(array.key, read_npy(unpack_array(archive.get(), array, count)));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("array '{}': {}", printable(array.key), error.what()));
    }
  }
  return tensors;
}

}  // namespace tensorhold::cli
