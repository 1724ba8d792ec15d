#include "archive/backup_folder.h"

#include <algorithm>

#include "client/set_spec.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/backup.h"

namespace tensorhold {
namespace {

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

std::vector<std::string> checkpoints_in(Disk& disk, const std::string& path) {
  if (Folder::is_at(disk, path)) return {path};
  std::vector<std::string> paths;
  if (has_entry(disk, path, kBackupFile) || has_entry(disk, path, kUnfinishedBackupFile)) {
    for (MemberIndex member = seat_of_backup(disk, path).map().size(); member-- > 0;) {
      paths.insert(paths.begin(), path + "/" + backup_folder_name(member));
    }
    return paths;
  }
  // A data directory, or its folder of checkpoints.
  for (const std::string& name : disk.list(path)) {
    const std::string inner = fmt::format("{}/{}", path, name);
    if (name.ends_with(kPartial)) continue;
    if (path.ends_with(kCheckpointsFolder) && name.find_first_not_of("0123456789") == std::string::npos) {
      paths.push_back(inner);
    } else if (name == kCheckpointsFolder) {
      return checkpoints_in(disk, inner);
    }
  }
  for (const std::string& inner : data_directories_in(disk, path)) {
    std::ranges::move(checkpoints_in(disk, inner + "/" + kCheckpointsFolder), std::back_inserter(paths));
  }
  return paths;
}

}  // namespace

std::vector<std::string> data_directories_in(Disk& disk, const std::string& path) {
  std::vector<std::string> found;
  for (const std::string& name : disk.list(path)) {
    const std::string inner = fmt::format("{}/{}", path, name);
    try {
      if (has_entry(disk, inner, kOwnerFile)) found.push_back(inner);
    } catch (const Error&) {
      continue;  // a file, or someone else's folder
    }
  }
  return found;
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
  std::map<SetId, Gathered> by_generation;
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
    object.whole = committed && object.parts.size() == owners_of(id.name, object.record.spec, map).size();
    // A part in use that its home knows nothing of is what is left of an object, and must not go unmentioned.
    if (committed || (object.record.in_use && !by_name.contains(id.name)))
      by_name[id.name] = std::move(object);
  }
  return by_name;
}

std::vector<VerifiedCheckpoint> verify_checkpoints(const std::string& folder, const ProgressSink& progress) {
  const std::shared_ptr<Disk> disk = system_disk();
  std::vector<VerifiedCheckpoint> found;
  for (const std::string& path : checkpoints_in(*disk, folder.substr(0, folder.find_last_not_of('/') + 1))) {
    VerifiedCheckpoint& row = found.emplace_back(VerifiedCheckpoint{path});
    try {
      const Folder checkpoint(*disk, path);
      const Manifest& manifest = checkpoint.manifest();
      row = {path,
             manifest.seat.members.at(manifest.seat.member),
             manifest.heading.tag,
             manifest.heading.time,
             std::ssize(manifest.objects),
             manifest.bytes()};
      checkpoint.verify([&, done = std::uint64_t{0}](std::uint64_t more) mutable {
        if (progress) progress(path, done += more, row.bytes);
      });
    } catch (const Error& error) {
      row.damage = error.what();
      // Its owner may be running, and have removed it meanwhile for being old.
      const bool gone = error.code() == Code::kNotFound && disk->list(path).empty();
      if (gone && !has_entry(*disk, folder, kBackupFile) && !Folder::is_at(*disk, folder)) found.pop_back();
    }
  }
  const auto is_sound = [](const VerifiedCheckpoint& row) { return row.damage.empty(); };
  try {
    if (has_entry(*disk, folder, kBackupFile) && std::ranges::all_of(found, is_sound))
      open_backup(*disk, folder);
  } catch (const Error& mixed) {
    found.back().damage = mixed.what();
  }
  if (found.empty()) {
    throw not_found(
        "there is no checkpoint in '{}'; give an owner's data directory, a backup or one checkpoint",
        printable(folder));
  }
  return found;
}

}  // namespace tensorhold
