// A backup as a folder: a checkpoint for each owner, and a file that is written last.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "storage/folder.h"

namespace tensorhold {

inline constexpr const char* kBackupFile = "backup.json";
inline constexpr const char* kUnfinishedBackupFile = "backup.unfinished";

std::string backup_folder_name(MemberIndex member);

// The seat of the backup's first member. Throws kNotFound if there is no finished backup.
Seat seat_of_backup(Disk& disk, const std::string& path);

// Gives each member's folder. Throws as Folder does, and kNotFound if there is no finished backup.
std::vector<Folder> open_backup(Disk& disk, const std::string& path);

// An object as all its owners stored it.
struct Gathered {
  struct Part {
    const Folder* folder = nullptr;
    const StoredObject* stored = nullptr;
  };

  std::uint64_t bytes() const;

  Record record;  // the home's
  std::vector<Part> parts;
  bool whole = false;
};

// Gives the backup's objects by name. Shards that were never committed are left out.
std::map<std::string, Gathered> gather(const std::vector<Folder>& backup);

}  // namespace tensorhold
