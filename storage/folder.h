// One owner's checkpoint as a folder: a file for each page, and a manifest with their checksums.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/io/disk.h"
#include "storage/manifest.h"
#include "storage/page.h"

namespace tensorhold {

// Marks what is being written or removed. Nothing reads it, and whoever finds one may remove it.
inline constexpr std::string_view kPartial = ".partial";

// Hears how many more bytes are done.
using BytesDone = std::function<void(std::uint64_t)>;

inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr const char* kManifestChecksumFile = "manifest.xxh3";

// Throws kInvalidArgument for damage, which names the file; kConflict for a newer format; and what the disk
// does.
class Folder {
 public:
  Folder(Disk& disk, std::string path);

  static bool is_at(Disk& disk, const std::string& path);

  const std::string& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  Page read(const PageFile& file) const;
  void verify(const BytesDone& done = nullptr) const;

 private:
  Disk& disk_;
  std::string path_;
  Manifest manifest_;
};

// Whether `error`, from reading a folder, lies in the folder for good, and not in this process, its release
// or a disk that may answer the next time.
bool is_damage(const Error& error);

}  // namespace tensorhold
