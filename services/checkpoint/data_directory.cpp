#include "services/checkpoint/data_directory.h"

#include <algorithm>
#include <charconv>

#include "archive/backup_folder.h"
#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr const char* kWitnessFile = "has-checkpoints";
constexpr const char* kCleanStopFile = "clean-stop.json";

std::string name_of_checkpoint(std::uint64_t number) { return fmt::format("{:08}", number); }

// Empty for a name that is not ours: the folder may hold the user's files too.
std::optional<std::uint64_t> number_of_checkpoint(std::string_view name) {
  std::uint64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return name == name_of_checkpoint(number) ? std::optional(number) : std::nullopt;
}

DataDirectory::Entry entry_of(std::uint64_t number, const Manifest& manifest) {
  return {number, manifest.heading, manifest.bytes(), manifest.objects.size()};
}

}  // namespace

bool DataDirectory::Entry::covers(const Entry& other) const {
  const std::vector<std::string>& theirs = other.heading.names;
  return damage.empty() &&
         (heading.names.empty() || (!theirs.empty() && std::ranges::includes(heading.names, theirs)));
}

DataDirectory::DataDirectory(std::shared_ptr<Disk> disk, std::string path, Seat seat)
    : disk_(std::move(disk)),
      path_(std::move(path)),
      checkpoints_(path_ + "/" + kCheckpointsFolder),
      seat_(std::move(seat)) {
  claim();
  for (const std::string& name : disk_->list(checkpoints_)) {
    const std::optional<std::uint64_t> numbered = number_of_checkpoint(name);
    if (!numbered) continue;
    const std::uint64_t number = *numbered;
    last_number_ = std::max(last_number_, number);
    try {
      entries_.push_back(entry_of(number, open(number).manifest()));
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
      entries_.push_back({.number = number, .damage = error.what()});
    }
  }
  std::ranges::sort(entries_, std::greater(), &Entry::number);
  if (!was_used_) replace_file(*disk_, path_, kOwnerFile, to_json(seat_));
  disk_->make_folder(checkpoints_);
  tidy();
}

void DataDirectory::claim() {
  const std::string shown = printable(path_);
  if (has_entry(*disk_, path_, kBackupFile) || Folder::is_at(*disk_, path_)) {
    throw conflict("'{}' is a backup or one checkpoint, not a data directory; see `psctl restore`", shown);
  }
  if (!has_entry(*disk_, path_, kOwnerFile)) require_no_owner_inside();
  disk_->make_folder(path_);
  lock_ = disk_->lock(path_ + "/lock");
  if (!lock_) throw conflict("the data directory '{}' is in use by another owner", shown);
  was_used_ = has_entry(*disk_, path_, kOwnerFile);
  if (!was_used_) return;

  Seat theirs;
  try {
    theirs = parse_seat(read_whole(*disk_, path_ + "/" + kOwnerFile));
  } catch (const Error& error) {
    throw conflict("cannot use '{}/{}': {}{}", shown, kOwnerFile, error.what(),
                   is_damage(error) ? "; if it is damaged, remove it, and it is written anew" : "");
  }
  if (theirs == seat_) return;
  throw conflict("the data directory '{}' is that of {}, and this is {}; {}", shown, theirs.describe(),
                 seat_.describe(),
                 theirs.members == seat_.members
                     ? "check --name and --data-dir"
                     : "to change the members, use `psctl backup`, new data directories and `psctl restore`");
}

void DataDirectory::require_no_owner_inside() const {
  const std::vector<std::string> inside = data_directories_in(*disk_, path_);
  if (inside.empty()) return;
  throw conflict(
      "'{}' is not a data directory, but holds some: {}; give --data-dir one of them, or a new folder",
      printable(path_), quoted_list(inside));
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

FolderWriter& DataDirectory::begin(Heading heading) {
  return writer_.emplace(*disk_, checkpoints_, name_of_checkpoint(++last_number_), seat_, std::move(heading));
}

DataDirectory::Entry DataDirectory::commit() {
  Entry written = entry_of(last_number_, writer_.value().finish());
  if (!had_checkpoints()) replace_file(*disk_, path_, kWitnessFile, "");
  entries_.insert(entries_.begin(), std::move(written));
  writer_.reset();
  return entries_.front();
}

void DataDirectory::tidy() {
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
  const std::string name = name_of_checkpoint(number);
  const std::string folder = checkpoints_ + "/" + name;
  const std::string doomed = folder + std::string(kPartial);
  if (entries_.size() == 1) remove_file(kWitnessFile);
  if (has_entry(*disk_, checkpoints_, name)) disk_->rename(folder, doomed);
  std::erase_if(entries_, [number](const Entry& entry) { return entry.number == number; });
  disk_->sync_folder(checkpoints_);
  disk_->remove(doomed);
}

void DataDirectory::prune(int keep) {
  std::erase_if(entries_, [this](const Entry& entry) {
    return entry.is_unreadable() && !has_entry(*disk_, checkpoints_, name_of_checkpoint(entry.number));
  });
  for (std::size_t i = entries_.size(); i-- > 0;) {
    const Entry& old = entries_[i];
    // A tagged one does not count, as it may be removed at any time.
    const auto replaces = [&old](const Entry& newer) {
      return newer.heading.tag.empty() && newer.covers(old);
    };
    if (old.is_unreadable()) continue;
    if (old.heading.tag.empty() && std::ranges::count_if(std::span(entries_).first(i), replaces) >= keep) {
      remove(old.number);
    }
  }
}

std::optional<CleanStop> DataDirectory::read_clean_stop() const {
  if (!has_entry(*disk_, path_, kCleanStopFile)) return std::nullopt;
  try {
    return parse_clean_stop(read_whole(*disk_, path_ + "/" + kCleanStopFile));
  } catch (const Error& error) {
    if (!is_damage(error)) throw;
    return std::nullopt;
  }
}

void DataDirectory::write_clean_stop(const CleanStop& stop) {
  replace_file(*disk_, path_, kCleanStopFile, to_json(stop));
}

void DataDirectory::remove_clean_stop() { remove_file(kCleanStopFile); }

void DataDirectory::remove_file(const char* name) {
  disk_->remove(path_ + "/" + name);
  disk_->sync_folder(path_);
}

}  // namespace tensorhold
