// An owner's data directory: whose it is, its checkpoints, and the mark of a clean stop.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "archive/folder.h"

namespace tensorhold {

// It waits for the disk, and throws what that does. One thread at a time.
class DataDirectory {
 public:
  struct Entry {
    // Whether starting from this one leaves nothing to take from `other`.
    bool covers(const Entry& other) const;
    bool is_unreadable() const { return !damage.empty() && heading.cause.empty(); }

    std::uint64_t number = 0;  // rises with time
    Heading heading;
    std::uint64_t bytes = 0;
    std::uint64_t objects = 0;
    std::string damage;  // as far as it has been read
  };

  // Makes it if need be, and locks it. Throws kConflict if it is in use, another member's, of a newer format,
  // or someone else's folder.
  DataDirectory(std::shared_ptr<Disk> disk, std::string path, Seat seat);

  const std::string& path() const { return path_; }
  const std::vector<Entry>& entries() const { return entries_; }  // the newest first

  // Gives what `read` does with the checkpoint. Damage that it finds is noted, and thrown.
  template <class F>
  auto with(std::uint64_t number, F read) {
    try {
      return read(open(number));
    } catch (const Error& error) {
      note(number, error);
      throw;
    }
  }

  // One at a time. After a failure of any step, tidy() removes what was written.
  FolderWriter& begin(Heading heading);
  Entry commit();
  void tidy();

  void remove(std::uint64_t number);

  // Removes each checkpoint that is known to have no tag, and that `keep` newer ones cover.
  void prune(int keep);

  // A mark that is damaged counts as none.
  std::optional<CleanStop> read_clean_stop() const;
  void write_clean_stop(const CleanStop& stop);
  void remove_clean_stop();

  // Whether an owner has served from it before.
  bool was_used() const { return was_used_; }

  // Whether it has been left with a checkpoint, whatever has become of that.
  bool had_checkpoints() const;

 private:
  void claim();
  void require_no_owner_inside() const;
  void remove_file(const char* name);
  Folder open(std::uint64_t number) const;
  void note(std::uint64_t number, const Error& error);

  std::shared_ptr<Disk> disk_;
  std::string path_;
  std::string checkpoints_;
  Seat seat_;
  std::shared_ptr<void> lock_;
  bool was_used_ = false;
  std::vector<Entry> entries_;
  std::uint64_t last_number_ = 0;
  std::optional<FolderWriter> writer_;
};

}  // namespace tensorhold
