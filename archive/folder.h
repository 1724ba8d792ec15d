// One owner's checkpoint as a folder: a file for each page, and a manifest with their checksums.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "archive/manifest.h"
#include "archive/page.h"
#include "core/disk.h"

namespace tensorhold {

// Marks what is being written or removed. Nothing reads it, and whoever finds one may remove it.
inline constexpr std::string_view kPartial = ".partial";

// Hears how many more bytes are done.
using BytesDone = std::function<void(std::uint64_t)>;

// The folder appears whole, at finish(), or not at all. One thread at a time; throws what the disk does.
class FolderWriter {
 public:
  FolderWriter(Disk& disk, std::string above, const std::string& name, Seat seat, Heading heading);

  // A record, and then its pages, which are in host memory and contiguous.
  void add(Record record);
  std::uint64_t add(const Page& page);  // gives the size of its file

  const Manifest& finish();

 private:
  void sync_down_to(std::size_t files);

  Disk& disk_;
  std::string above_;
  std::string path_;
  std::string aside_;
  Manifest manifest_;
  std::deque<std::unique_ptr<Disk::File>> unsynced_;
};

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

// Whether `error`, from reading a folder, lies in the folder, and not in this process or its release.
bool is_damage(const Error& error);

}  // namespace tensorhold
