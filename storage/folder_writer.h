// Writes one owner's checkpoint, with no more of it in memory than a record and a page.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "storage/folder.h"

namespace tensorhold {

// The folder appears whole, at finish(), or not at all. One thread at a time; throws what the disk does.
class FolderWriter {
 public:
  FolderWriter(Disk& disk, std::string above, const std::string& name, const Seat& seat, Heading heading);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  ~FolderWriter();

  // A record, and then its pages, which are in host memory and contiguous.
  void add(Record record);
  std::uint64_t add(const Page& page);  // gives the size of its file

  // Removes the last record and its pages, and gives their size.
  std::uint64_t retract();

  // Ends the adding of objects. Afterwards heading() says which objects are not finite.
  void seal();
  void finish();

  const Heading& heading() const { return heading_; }
  std::uint64_t objects() const { return objects_; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  class SummedFile;

  void close_object();
  bool is_finite(const Page& page) const;
  void sync_down_to(std::size_t files);

  Disk& disk_;
  std::string above_;
  std::string path_;
  std::string aside_;
  Heading heading_;
  std::unique_ptr<SummedFile> manifest_file_;
  std::optional<ManifestWriter> manifest_;
  std::uint64_t objects_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t small_files_ = 0;
  std::deque<std::unique_ptr<Disk::File>> unsynced_;

  // The object that is under way.
  std::optional<StoredObject> object_;
  std::set<std::string_view> trained_keys_;
  bool finite_ = true;
};

}  // namespace tensorhold
