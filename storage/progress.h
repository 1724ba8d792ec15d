// The file that says how far a journal had come, and so whether a start has lost anything.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/io/disk.h"

namespace tensorhold {

// Note [Progress]
// A journal alone cannot tell a write that a kill tore, which nobody was told of, from an end that was cut
// off later. So this file has the number of the last entry that was written whole, and of the last that was
// synced. It is mapped, which makes keeping it up a store to memory. The first number is trusted only while
// the machine has not been booted again, since the kernel may write this file to the disk before the journal.
struct JournalProgress {
  enum class State : std::uint8_t { kUnjournaled, kWriting, kSyncing, kClosed };

  // Empty if the file is missing. Throws kInvalidArgument for damage, and what the disk does.
  static std::optional<JournalProgress> read(Disk& disk, const std::string& directory);

  // The last entry that is known to have been whole.
  std::uint64_t last_told() const { return state == State::kClosed || same_boot ? written : synced; }

  // Why a state that ends with the entry `last` may lack something that a client was told, or "".
  std::string doubt(std::uint64_t last) const;

  State state = State::kUnjournaled;
  std::uint64_t written = 0;
  std::uint64_t synced = 0;
  bool same_boot = false;
  bool is_copy = false;  // the file is not the one that an owner last wrote at this path
};

// One thread at a time. Throws what the disk does.
class ProgressFile {
 public:
  // Durably says that a run has begun after the entry `last`. It needs no room on the disk if the file is
  // there.
  ProgressFile(Disk& disk, const std::string& directory, JournalProgress::State state, std::uint64_t last);

  void set_written(std::uint64_t entry);
  void set_synced(std::uint64_t entry);
  void close(std::uint64_t last);

  // False if the directory has vanished, or another has taken its place.
  bool is_in_place() const { return disk_->identity_of(path_) == identity_; }

 private:
  Disk* disk_;
  std::string path_;
  std::uint64_t identity_ = 0;
  std::unique_ptr<Disk::Mapping> words_;
};

}  // namespace tensorhold
