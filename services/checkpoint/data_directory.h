// An owner's data directory: whose it is, and its checkpoints.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "services/checkpoint/retention.h"
#include "storage/folder_writer.h"

namespace tensorhold {

// Throws kConflict for a backup, a checkpoint, or a folder of data directories.
void require_fit_for_data(Disk& disk, const std::string& path);

// It waits for the disk, and throws what that does. One thread at a time.
class DataDirectory {
 public:
  using Entry = KeptCheckpoint;

  // Makes it if need be, and locks it. Throws kConflict if it is in use, another member's, of a newer format,
  // or someone else's folder.
  DataDirectory(std::shared_ptr<Disk> disk, std::string path, Seat seat);

  const std::string& path() const { return path_; }
  const std::vector<Entry>& entries() const { return entries_; }  // the newest first

  // Notices what others have done to it: checkpoints, or all of it, may have gone or come back. Never throws.
  void look();

  // As of the last look: why a crash now would lose more than it should, or "".
  std::string trouble() const;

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

  void note(std::uint64_t number, const Error& error);

  // One at a time. After a failure of any step, tidy() removes what was written. A directory that has
  // vanished is made anew, since the state is better saved there than nowhere.
  FolderWriter& begin(Heading heading, const Moment& moment);
  void build_on(std::uint64_t cut, Duration age);  // see FolderWriter; throws kStale if it cannot
  Entry commit();
  void tidy();

  void remove(std::uint64_t number);

  // A checkpoint as files, for another copy. It is verified first. Of one without a tag, that copy gets only
  // the sets that span partitions.
  std::vector<std::pair<std::string, std::uint64_t>> files_of(std::uint64_t number);
  void read_file(std::uint64_t number, const std::string& name, std::uint64_t offset,
                 std::span<std::byte> into) const;

  // Another copy's checkpoint arrives file by file, and counts once it has been checked and kept. It
  // then takes the place of a damaged one with its id. Both neighbours may send at once, so an even and an
  // odd delivery can be under way. A new one ends the last of its kind, whose steps then throw kStale.
  void begin_receiving(std::uint64_t delivery);
  void receive_file(std::uint64_t delivery, const std::string& name, std::uint64_t offset,
                    std::span<const std::byte> bytes);
  void keep_received(std::uint64_t delivery);

  // See retention.h. The second is for a full disk, and gives the numbers of those that it removed.
  void prune(int keep);
  std::vector<std::uint64_t> give_way();

  // Format 1's. A mark that is damaged counts as none. Once an owner has started from it, it no longer tells
  // of a clean stop, but the journal goes on in its history. So it moves into the folder of its checkpoint.
  std::optional<CleanStop> read_clean_stop(const std::string& folder) const;
  void retire_clean_stop(const CleanStop& stop);

  // Whether an owner has served from it before.
  bool was_used() const { return was_used_; }

  // Whether it has been left with a checkpoint, whatever has become of that.
  bool had_checkpoints() const;

 private:
  void claim();
  void claim_again();
  void read_entries();
  Entry read_entry(std::uint64_t number);
  void require_own_seat() const;
  void remove_file(const char* name);
  std::string folder_for(std::uint64_t delivery) const;
  Folder open(std::uint64_t number) const;

  std::shared_ptr<Disk> disk_;
  std::string path_;
  std::string checkpoints_;
  std::array<std::optional<std::uint64_t>, 2> deliveries_;
  Seat seat_;
  std::shared_ptr<void> lock_;
  std::optional<std::uint64_t> lock_identity_;
  bool was_used_ = false;
  bool vanished_ = false;
  double made_anew_ = 0;  // when it was, after it had vanished
  std::string look_failure_;
  std::set<std::uint64_t> missing_;  // entries whose folders have gone
  std::set<std::uint64_t> unread_;   // entries whose manifests are to be read again
  std::vector<Entry> entries_;
  std::uint64_t last_number_ = 0;
  std::optional<FolderWriter> writer_;
};

}  // namespace tensorhold
