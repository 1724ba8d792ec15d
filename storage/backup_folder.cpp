#include "storage/backup_folder.h"

#include <algorithm>
#include "core/fail.h"
#include "core/text.h"
#include "storage/data_folder.h"

namespace tensorhold {

Seat seat_of_backup(Disk& disk, const std::string& path) {
  if (has_entry(disk, path, kBackupFile)) {
    try {
      return parse_seat(read_whole(disk, path + "/" + kBackupFile));
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("'{}/{}': {}", printable(path), kBackupFile, error.what()));
    }
  }
  if (has_entry(disk, path, kUnfinishedBackupFile)) {
    throw not_found("the backup in '{}' was broken off; run `psctl backup` again", printable(path));
  }
  throw not_found(
      "'{}' holds no backup: it has no {}{}", printable(path), kBackupFile,
      has_entry(disk, path, kCheckpointsFolder) ? "; a data directory is for psd --data-dir" : "");
}

std::string backup_folder_name(MemberIndex member) { return fmt::format("owner-{}", member); }

std::vector<Folder> open_backup(Disk& disk, const std::string& path) {
  std::vector<Folder> folders;
  for (Seat seat = seat_of_backup(disk, path); seat.member < seat.members.size(); ++seat.member) {
    const Folder& folder = folders.emplace_back(disk, path + "/" + backup_folder_name(seat.member));
    if (folder.manifest().seat != seat ||
        folder.manifest().heading.id != folders.front().manifest().heading.id) {
      throw invalid_argument("'{}' is of another backup", printable(folder.path()));
    }
  }
  return folders;
}

std::uint64_t Gathered::bytes() const {
  std::uint64_t total = 0;
  for (const Part& part : parts) total += part.stored->bytes();
  return total;
}

std::map<std::string, Gathered> gather(const std::vector<Folder>& backup) {
  std::map<ObjectKey, Gathered> by_generation;
  for (const Folder& folder : backup) {
    for (const StoredObject& stored : folder.manifest().objects) {
      Gathered& object = by_generation[stored.record.id];
      const bool was_used = object.record.in_use || stored.record.in_use;
      if (stored.record.committed || object.parts.empty()) object.record = stored.record;
      object.record.in_use = was_used;
      object.parts.push_back({&folder, &stored});
    }
  }
  const ClusterMap map = backup.at(0).manifest().seat.map();
  std::map<std::string, Gathered> by_name;
  for (auto& [id, object] : by_generation) {
    const bool committed = object.record.committed.has_value();
    const auto is_level = [&record = object.record](const Gathered::Part& part) {
      return record.spec.table || part.stored->record.position() == record.position();
    };
    object.whole = committed && std::ranges::all_of(object.parts, is_level) &&
                   object.parts.size() == object.record.parts(map);
    // A shard in use that its home does not list is the remnant of an object, and must be reported.
    if (committed || (object.record.in_use && !by_name.contains(id.name)))
      by_name[id.name] = std::move(object);
  }
  return by_name;
}

}  // namespace tensorhold
