#include "storage/folder.h"

#include <xxhash.h>

#include <set>

#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

// Returns the result of `read`, and adds the file's name to its errors.
template <class F>
auto in_file(const std::string& path, F read) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.code() == Code::kConflict) throw conflict("'{}': {}", printable(path), error.what());
    if (error.code() != Code::kInvalidArgument) throw;
    throw invalid_argument("'{}' is damaged: {}", printable(path), error.what());
  }
}

std::string checksum_line(std::string_view text) {
  return fmt::format("{:016x}\n", XXH3_64bits(text.data(), text.size()));
}

}  // namespace

Folder::Folder(Disk& disk, std::string path) : disk_(disk), path_(std::move(path)) {
  const std::string file = path_ + "/" + kManifestFile;
  manifest_ = in_file(file, [&] {
    const std::string text = read_whole(disk_, file);
    try {
      if (read_whole(disk_, path_ + "/" + kManifestChecksumFile) != checksum_line(text)) {
        throw invalid_argument("its checksum is not the one in {}", kManifestChecksumFile);
      }
      return parse_manifest(text);
    } catch (const Error&) {
      require_known_format(text);  // another format may have other records, or another kind of checksum
      throw;
    }
  });
}

bool Folder::is_at(Disk& disk, const std::string& path) {
  return has_entry(disk, path, kManifestFile) || has_entry(disk, path, kManifestChecksumFile);
}

void Folder::narrow(const std::function<bool(const Record&)>& is_wanted) {
  std::erase_if(manifest_.objects, [&](const StoredObject& object) { return !is_wanted(object.record); });
  std::set<std::string> names;
  for (const StoredObject& object : manifest_.objects) names.insert(object.record.id.name);
  manifest_.heading.names.assign(names.begin(), names.end());
}

void Folder::save_manifest() const {
  const std::string text = to_json(manifest_);
  replace_file(disk_, path_, kManifestFile, text);
  replace_file(disk_, path_, kManifestChecksumFile, checksum_line(text));
}

Page Folder::read(const PageFile& file) const {
  const std::string path = path_ + "/" + file.name;
  return in_file(path, [&] {
    if (const std::uint64_t size = disk_.size_of(path); size != file.bytes) {
      throw invalid_argument("it has {} bytes, and was written with {}", size, file.bytes);
    }
    const BudgetScope beside_the_limit(nullptr);  // or a full owner could not start again
    const std::shared_ptr<Storage> bytes = Storage::allocate(file.bytes);
    disk_.read(path, 0, {bytes->data(), bytes->size()});
    if (XXH3_64bits(bytes->data(), bytes->size()) != file.checksum) {
      throw invalid_argument("its checksum is not the one in the manifest");
    }
    bytes->freeze();
    return read_safetensors(bytes);
  });
}

void Folder::verify(const BytesDone& done) const {
  for (const StoredObject& object : manifest_.objects) {
    for (const PageFile& file : object.pages) {
      read(file);
      if (done) done(file.bytes);
    }
  }
}

bool is_damage(const Error& error) {
  return error.code() == Code::kInvalidArgument || error.code() == Code::kNotFound;
}

}  // namespace tensorhold
