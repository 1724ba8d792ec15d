// One owner's checkpoint as a folder: a file for each page, and a manifest with their checksums.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/io/disk.h"
#include "storage/manifest.h"
#include "storage/page.h"

namespace tensorhold {

// The suffix of a file or folder that is being written or removed. Nothing reads it, and anyone may remove
// it.
inline constexpr std::string_view kPartial = ".partial";

// A progress callback, which is given the bytes done since its last call.
using BytesDone = std::function<void(std::uint64_t)>;

inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr const char* kManifestChecksumFile = "manifest.xxh3";

// Reads a checkpoint. Throws kInvalidArgument, naming the file, for damage; kConflict for a newer format; and
// the disk's own errors.
class Folder {
 public:
  Folder(Disk& disk, std::string path);

  static bool is_at(Disk& disk, const std::string& path);

  const std::string& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  // Makes it a checkpoint of only those objects: here, and with save_manifest() on the disk too. A crash
  // meanwhile leaves it damaged.
  void narrow(const std::function<bool(const Record&)>& is_wanted);
  void save_manifest() const;

  Page read(const PageFile& file) const;
  void verify(const BytesDone& done = nullptr) const;

 private:
  Disk& disk_;
  std::string path_;
  Manifest manifest_;
};

// Whether an error from reading a folder means permanent damage to the folder. The other causes are this
// process, its release, and a disk that may answer the next time.
bool is_damage(const Error& error);

}  // namespace tensorhold
