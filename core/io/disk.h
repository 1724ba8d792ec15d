// Files that must outlast a crash: the machine's, or a test's that forget and fail.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorhold/error.h"

namespace tensorhold {

// The kResourceExhausted of a full disk, which removing other files can cure.
class DiskFull : public Error {
 public:
  explicit DiskFull(std::string message) : Error(Code::kResourceExhausted, std::move(message)) {}
};

// Thread-safe. After a crash a file has what it had at its last sync(), and a folder the names that it had at
// its last sync_folder(); either may have any part of what came later.
//
// Errors name the path. They are kNotFound, DiskFull, kResourceExhausted for another lack, kPermissionDenied,
// or else kUnavailable, which may pass.
class Disk {
 public:
  class File {
   public:
    virtual ~File() = default;
    virtual void append(std::span<const std::byte> bytes) = 0;
    virtual void truncate(std::uint64_t bytes) = 0;

    // The second is for a file that is still being appended to, which another thread may do meanwhile.
    virtual void sync() = 0;
    virtual void sync_so_far() = 0;

    // Syncs this file, and every other file of its file system that was written since this one was made.
    virtual void sync_all() = 0;
  };

  // The first words of a file, in memory. A store to them outlasts the process at once, and the machine after
  // sync().
  class Mapping {
   public:
    virtual ~Mapping() = default;
    virtual void store(std::size_t index, std::uint64_t word) = 0;
    virtual void sync() = 0;
  };

  virtual ~Disk() = default;

  // Makes an empty file, which replaces any file at `path`.
  virtual std::unique_ptr<File> create(const std::string& path) = 0;

  // These are for a file that exists.
  virtual std::unique_ptr<File> open(const std::string& path) = 0;
  virtual std::unique_ptr<Mapping> map(const std::string& path, std::size_t words) = 0;

  virtual std::uint64_t size_of(const std::string& path) = 0;

  // A number that differs from that of any file which replaces this one while it is open or locked. It is 0
  // if the file does not exist.
  virtual std::uint64_t identity_of(const std::string& path) = 0;

  // A number that stays with a file for life, and that its copies do not have. 0 if the file system has none.
  virtual std::uint64_t birth_of(const std::string& path) = 0;

  // A number that changes whenever bytes that were not synced may have been lost. 0 if that cannot be told.
  virtual std::uint64_t boot() = 0;

  virtual void read(const std::string& path, std::uint64_t offset, std::span<std::byte> into) = 0;

  // Sorted. A folder that does not exist has no names.
  virtual std::vector<std::string> list(const std::string& folder) = 0;

  // Makes the folder and its parents, durably. It may exist already.
  virtual void make_folder(const std::string& folder) = 0;
  virtual void sync_folder(const std::string& folder) = 0;

  // Renames atomically, and replaces any file at `to`.
  virtual void rename(const std::string& from, const std::string& to) = 0;

  // Gives a file a second name, which must be free. Not every file system can.
  virtual void link(const std::string& from, const std::string& to) = 0;

  // Removes a file, or a folder with its contents. It need not exist.
  virtual void remove(const std::string& path) = 0;

  // Takes a lock that lasts until the result is dropped or this process ends. Gives null if the lock is
  // taken.
  virtual std::shared_ptr<void> lock(const std::string& path) = 0;
};

std::shared_ptr<Disk> system_disk();

bool has_entry(Disk& disk, const std::string& folder, const std::string& name);

inline constexpr std::uint64_t kLongestWholeFile = std::uint64_t{1} << 30;
std::string read_whole(Disk& disk, const std::string& path);

// Replaces a file durably and atomically: a crash leaves the old content or the new.
void replace_file(Disk& disk, const std::string& folder, const std::string& name, std::string_view content);

}  // namespace tensorhold
