// Writes one owner's checkpoint, with no more of it in memory than a record and a page.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "storage/folder.h"

namespace tensorhold {

// The folder appears whole, at finish(), or not at all. One thread at a time; throws what the disk does.
class FolderWriter {
 public:
  FolderWriter(Disk& disk, std::string above, const std::string& name, const Seat& seat, Heading heading,
               const Moment& moment = {});
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  ~FolderWriter();

  // A record, and then its pages, which are in host memory and contiguous.
  void add(Record record);
  std::uint64_t add(const Page& page);  // gives the size of its file

  // From now on, a page that `older` has too is not written again, but gets a second name.
  void share_pages_of(const Folder& older);

  // For a table, after its record: starts with the rows that it has in `older`, which is `age` older than
  // this checkpoint. The pages that follow are its changes since. Throws what reading `older` does.
  void build_on(const Folder& older, Duration age);

  // Ends the adding of objects. Afterwards heading() says which objects are not finite.
  void seal();
  void finish();

  const Heading& heading() const { return heading_; }
  std::uint64_t objects() const { return objects_; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  class SummedFile;

  std::string next_file_name() const;
  bool share(const Page& page, const std::string& header, PageFile& file);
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

  std::optional<Folder> older_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, const PageFile*> older_pages_;  // by size and checksum

  // The object that is under way.
  std::optional<StoredObject> object_;
  std::set<std::string_view> trained_keys_;
  bool finite_ = true;
  bool has_base_ = false;
};

}  // namespace tensorhold
