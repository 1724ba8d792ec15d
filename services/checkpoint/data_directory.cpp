#include "services/checkpoint/data_directory.h"

#include <algorithm>

#include "core/clock.h"
#include "core/fail.h"
#include "core/text.h"
#include "storage/backup_folder.h"
#include "storage/data_folder.h"

namespace tensorhold {
namespace {

// Without a tag, only the sets that span partitions can ever go back to it.
Folder as_shared(Folder folder) {
  if (folder.manifest().heading.tag.empty())
    folder.narrow([](const Record& record) { return record.order && !record.spec.table; });
  folder.verify();
  return folder;
}

}  // namespace

void require_fit_for_data(Disk& disk, const std::string& path) {
  if (has_entry(disk, path, kBackupFile) || Folder::is_at(disk, path))
    throw conflict("'{}' is a backup or one checkpoint, not a data directory; see `psctl restore`",
                   printable(path));
  if (has_entry(disk, path, kOwnerFile)) return;
  const std::vector<std::string> inside = data_directories_in(disk, path);
  if (inside.empty()) return;
  throw conflict(
      "'{}' is not a data directory, but holds some: {}; give --data-dir one of them, or a new folder",
      printable(path), quoted_list(inside));
}

DataDirectory::DataDirectory(std::shared_ptr<Disk> disk, std::string path, Seat seat)
    : disk_(std::move(disk)),
      path_(std::move(path)),
      checkpoints_(path_ + "/" + kCheckpointsFolder),
      seat_(std::move(seat)) {
  claim();
  tidy();
}

void DataDirectory::claim() {
  const std::string shown = printable(path_);
  if (has_entry(*disk_, path_, kMapFile))
    throw conflict("'{}' is the data directory of a replicated cluster; give --etcd and --cluster", shown);
  require_fit_for_data(*disk_, path_);
  disk_->make_folder(path_);
  const std::string lock_path = path_ + "/" + kLockFile;
  std::shared_ptr<void> lock = disk_->lock(lock_path);
  if (!lock) throw conflict("the data directory '{}' is in use by another owner", shown);
  was_used_ = has_entry(*disk_, path_, kOwnerFile);
  if (was_used_) require_own_seat();
  read_entries();
  if (!was_used_) replace_file(*disk_, path_, kOwnerFile, to_json(seat_));
  disk_->make_folder(checkpoints_);
  lock_identity_ = disk_->identity_of(lock_path);
  lock_ = std::move(lock);
}

void DataDirectory::require_own_seat() const {
  Seat theirs;
  try {
    theirs = parse_seat(read_whole(*disk_, path_ + "/" + kOwnerFile));
  } catch (const Error& error) {
    throw conflict("cannot use '{}/{}': {}{}", printable(path_), kOwnerFile, error.what(),
                   is_damage(error) ? "; if it is damaged, remove it, and it is written anew" : "");
  }
  if (theirs == seat_) return;
  throw conflict("the data directory '{}' is that of {}, and this is {}; {}", printable(path_),
                 theirs.describe(), seat_.describe(),
                 theirs.members == seat_.members
                     ? "check --name and --data-dir"
                     : "to change the members, use `psctl backup`, new data directories and `psctl restore`");
}

void DataDirectory::read_entries() {
  for (const std::uint64_t number : checkpoint_numbers_in(*disk_, checkpoints_)) {
    Entry read = read_entry(number);
    std::erase_if(entries_, [number](const Entry& entry) { return entry.number == number; });
    entries_.insert(std::ranges::upper_bound(entries_, number, std::greater(), &Entry::number),
                    std::move(read));
    last_number_ = std::max(last_number_, number);
  }
}

DataDirectory::Entry DataDirectory::read_entry(std::uint64_t number) {
  Entry read{number};
  bool may_pass = false;
  try {
    const Folder folder = open(number);
    const Manifest& manifest = folder.manifest();
    read = {number,
            manifest.heading,
            manifest.bytes(),
            manifest.objects.size(),
            "",
            has_entry(*disk_, folder.path(), kReceivedFile)};
  } catch (const Error& error) {
    may_pass = error.code() == Code::kUnavailable;
    if (!may_pass && !is_damage(error)) throw;
    read.damage = error.what();
  }
  missing_.erase(number);
  unread_.erase(number);
  if (may_pass) unread_.insert(number);
  return read;
}

void DataDirectory::look() {
  try {
    vanished_ = disk_->identity_of(path_ + "/" + kLockFile) != lock_identity_;
    for (Entry& entry : entries_) {
      const std::string folder = checkpoints_ + "/" + name_of_checkpoint(entry.number);
      // One that was unreadable from the start may never have had a manifest.
      const bool was_read = !entry.is_unreadable();
      if (vanished_ || disk_->identity_of(was_read ? folder + "/" + kManifestFile : folder) == 0) {
        entry.damage = fmt::format("'{}' has vanished", printable(folder));
        missing_.insert(entry.number);
      } else if (missing_.contains(entry.number) || unread_.contains(entry.number)) {
        entry = read_entry(entry.number);
      }
    }
    look_failure_.clear();
  } catch (const Error& error) {
    look_failure_ = error.what();
  }
}

std::string DataDirectory::trouble() const {
  if (!look_failure_.empty()) return look_failure_;
  if (vanished_) {
    return fmt::format(
        "the data directory '{}' has vanished, or another has taken its place; put it back, or take a "
        "checkpoint",
        printable(path_));
  }
  if (made_anew_ > 0) {
    return fmt::format(
        "the data directory '{}' vanished with its checkpoints, and was made anew at {}; check its "
        "volume, and then restart this owner",
        printable(path_), utc_time(made_anew_));
  }
  const auto newest = std::ranges::find_if(entries_, [](const Entry& entry) {
    return !entry.is_unreadable() && !entry.is_received && entry.heading.names.empty();
  });
  if (newest == entries_.end() || !missing_.contains(newest->number)) return "";
  return fmt::format("the newest checkpoint is lost: {}; take another", newest->damage);
}

void DataDirectory::claim_again() {
  lock_.reset();
  lock_identity_.reset();
  claim();
  remove_file(kCleanStopFile);  // a copy may have brought one
  vanished_ = false;
  if (!was_used_ || !missing_.empty()) made_anew_ = unix_seconds();
}

bool DataDirectory::had_checkpoints() const { return has_entry(*disk_, path_, kWitnessFile); }

Folder DataDirectory::open(std::uint64_t number) const {
  Folder folder(*disk_, checkpoints_ + "/" + name_of_checkpoint(number));
  if (const Seat& theirs = folder.manifest().seat; theirs != seat_) {
    throw conflict("'{}' is a checkpoint of {}, and this is {}", printable(folder.path()), theirs.describe(),
                   seat_.describe());
  }
  return folder;
}

void DataDirectory::note(std::uint64_t number, const Error& error) {
  const auto entry = std::ranges::find(entries_, number, &Entry::number);
  if (entry != entries_.end() && is_damage(error)) entry->damage = error.what();
}

FolderWriter& DataDirectory::begin(Heading heading, const Moment& moment) {
  look();
  if (vanished_) claim_again();
  writer_.emplace(*disk_, checkpoints_, name_of_checkpoint(++last_number_), seat_, std::move(heading),
                  moment);
  if (const auto newest = std::ranges::find_if(entries_, &Entry::is_sound_and_whole);
      newest != entries_.end()) {
    try {
      with(newest->number, [this](const Folder& older) { writer_->share_pages_of(older); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then every page is written
    }
  }
  return *writer_;
}

void DataDirectory::build_on(std::uint64_t cut, Duration age) try {
  const auto base = std::ranges::find(entries_, cut, [](const Entry& entry) { return entry.heading.cut; });
  if (base == entries_.end()) throw not_found("it has been removed");
  with(base->number, [&](const Folder& older) { writer_.value().build_on(older, age); });
} catch (const DiskFull&) {
  throw;
} catch (const Error& error) {
  throw stale("it cannot build on the checkpoint before: {}", error.what());
}

DataDirectory::Entry DataDirectory::commit() {
  FolderWriter& writer = writer_.value();
  writer.finish();
  if (!had_checkpoints()) replace_file(*disk_, path_, kWitnessFile, "");
  entries_.insert(entries_.begin(), {last_number_, writer.heading(), writer.bytes(), writer.objects()});
  writer_.reset();
  return entries_.front();
}

void DataDirectory::tidy() {
  if (vanished_) return writer_.reset();  // what is there now is not ours
  if (writer_ && entries_.empty() && had_checkpoints()) remove_file(kWitnessFile);
  // If only the last sync failed, it has its final name.
  if (writer_) disk_->remove(checkpoints_ + "/" + name_of_checkpoint(last_number_));
  writer_.reset();
  for (const std::string& name : disk_->list(checkpoints_)) {
    if (name.ends_with(kPartial) && number_of_checkpoint(name.substr(0, name.size() - kPartial.size()))) {
      disk_->remove(checkpoints_ + "/" + name);
    }
  }
}

// Renamed first, since a crash must not leave half of it, which would look like damage.
void DataDirectory::remove(std::uint64_t number) {
  const std::string folder = checkpoints_ + "/" + name_of_checkpoint(number);
  const std::string doomed = folder + std::string(kPartial);
  const bool is_there =
      missing_.erase(number) == 0 && has_entry(*disk_, checkpoints_, name_of_checkpoint(number));
  if (entries_.size() == 1 && !vanished_) remove_file(kWitnessFile);
  if (is_there) disk_->rename(folder, doomed);
  std::erase_if(entries_, [number](const Entry& entry) { return entry.number == number; });
  if (!is_there) return;
  disk_->sync_folder(checkpoints_);
  disk_->remove(doomed);
}

std::vector<std::pair<std::string, std::uint64_t>> DataDirectory::files_of(std::uint64_t number) {
  const Folder folder = with(number, as_shared);
  std::set<std::string> names = {kManifestFile, kManifestChecksumFile};
  for (const StoredObject& object : folder.manifest().objects) {
    for (const PageFile& page : object.pages) names.insert(page.name);
  }
  std::vector<std::pair<std::string, std::uint64_t>> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.emplace_back(name, disk_->size_of(folder.path() + "/" + name));
  return files;
}

void DataDirectory::read_file(std::uint64_t number, const std::string& name, std::uint64_t offset,
                              std::span<std::byte> into) const {
  disk_->read(checkpoints_ + "/" + name_of_checkpoint(number) + "/" + name, offset, into);
}

std::string DataDirectory::folder_for(std::uint64_t delivery) const {
  if (deliveries_[delivery % 2] != delivery) throw stale("another checkpoint has begun to arrive");
  return fmt::format("{}/received-{}{}", checkpoints_, delivery % 2, kPartial);
}

void DataDirectory::begin_receiving(std::uint64_t delivery) {
  deliveries_[delivery % 2] = delivery;
  disk_->remove(folder_for(delivery));
}

void DataDirectory::receive_file(std::uint64_t delivery, const std::string& name, std::uint64_t offset,
                                 std::span<const std::byte> bytes) {
  if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos)
    throw invalid_argument("'{}' is no file of a checkpoint", printable(name));
  const std::string folder = folder_for(delivery);
  if (offset == 0) disk_->make_folder(folder);
  const std::string path = folder + "/" + name;
  if (offset > 0 && disk_->size_of(path) != offset)
    throw stale("a piece of '{}' is out of turn", printable(name));
  const std::unique_ptr<Disk::File> file = offset == 0 ? disk_->create(path) : disk_->open(path);
  file->append(bytes);
  file->sync();
}

void DataDirectory::keep_received(std::uint64_t delivery) {
  const std::string folder = folder_for(delivery);
  deliveries_[delivery % 2].reset();
  try {
    const Folder received = as_shared(Folder(*disk_, folder));
    const Heading& heading = received.manifest().heading;
    const auto is_it = [&heading](const Entry& entry) {
      return entry.heading.id == heading.id && entry.damage.empty();
    };
    // This copy has taken it too meanwhile, and its journal may go on from there.
    if (std::ranges::any_of(entries_, is_it)) return disk_->remove(folder);
    if (heading.tag.empty()) received.save_manifest();
  } catch (const Error&) {
    disk_->remove(folder);
    throw;
  }
  replace_file(*disk_, folder, kReceivedFile, "");
  disk_->rename(folder, checkpoints_ + "/" + name_of_checkpoint(++last_number_));
  disk_->sync_folder(checkpoints_);
  const Entry kept = read_entry(last_number_);
  entries_.insert(entries_.begin(), kept);
  for (const Entry& other : std::vector(entries_)) {
    const bool stands_in = !kept.heading.tag.empty() || other.is_received;  // else it has only some objects
    if (other.number != kept.number && other.heading.id == kept.heading.id && stands_in) remove(other.number);
  }
}

void DataDirectory::prune(int keep) {
  std::erase_if(entries_, [this](const Entry& entry) {
    return entry.heading.tag.empty() && missing_.erase(entry.number) > 0;
  });
  for (const Entry& old : surplus_among(entries_, keep)) remove(old.number);
}

std::vector<std::uint64_t> DataDirectory::give_way() {
  std::vector<std::uint64_t> removed;
  for (const Entry& old : first_to_give_way(entries_)) remove(removed.emplace_back(old.number));
  return removed;
}

std::optional<CleanStop> DataDirectory::read_clean_stop(const std::string& folder) const {
  if (!has_entry(*disk_, folder, kCleanStopFile)) return std::nullopt;
  try {
    return parse_clean_stop(read_whole(*disk_, folder + "/" + kCleanStopFile));
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return std::nullopt;
  }
}

void DataDirectory::retire_clean_stop(const CleanStop& stop) {
  const auto its =
      std::ranges::find(entries_, stop.checkpoint, [](const Entry& entry) { return entry.heading.id; });
  if (its != entries_.end()) {
    replace_file(*disk_, checkpoints_ + "/" + name_of_checkpoint(its->number), kCleanStopFile,
                 read_whole(*disk_, path_ + "/" + kCleanStopFile));
  }
  remove_file(kCleanStopFile);
}

void DataDirectory::remove_file(const char* name) {
  disk_->remove(path_ + "/" + name);
  disk_->sync_folder(path_);
}

}  // namespace tensorhold
