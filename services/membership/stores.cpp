#include "services/membership/stores.h"

#include <charconv>

#include "core/fail.h"
#include "core/text.h"
#include "storage/backup_folder.h"

namespace tensorhold {
namespace {

std::string name_of(StoreId store) { return fmt::format("{}-{:016x}", store.partition, store.copy); }

// Empty for a name that is not ours.
std::optional<StoreId> store_named(const std::string& name) {
  StoreId store;
  const char* const end = name.data() + name.size();
  const char* const dash = std::from_chars(name.data(), end, store.partition).ptr;
  if (dash != end) std::from_chars(dash + 1, end, store.copy, 16);
  return name_of(store) == name ? std::optional(store) : std::nullopt;
}

}  // namespace

Stores::Stores(std::shared_ptr<Disk> disk, Journal::Config journal)
    : disk_(std::move(disk)), journal_(std::move(journal)) {
  if (!has_entry(*disk_, path(), kMapFile)) require_fit_for_data(*disk_, path());
  disk_->make_folder(path());
  lock_ = disk_->lock(path() + "/" + kLockFile);
  if (!lock_) throw conflict("the data directory '{}' is in use by another owner", printable(path()));
  for (const std::string& name : disk_->list(folder())) {
    if (name.ends_with(kPartial)) disk_->remove(folder() + "/" + name);
  }
}

std::string Stores::path_of(StoreId store) const { return folder() + "/" + name_of(store); }

std::optional<std::string> Stores::read_map() const {
  if (!has_entry(*disk_, path(), kMapFile)) return std::nullopt;
  return read_whole(*disk_, path() + "/" + kMapFile);
}

void Stores::write_map(const std::string& text) const { replace_file(*disk_, path(), kMapFile, text); }

std::optional<Seat> Stores::static_seat() const {
  if (!has_entry(*disk_, path(), kOwnerFile)) return std::nullopt;
  return parse_seat(read_whole(*disk_, path() + "/" + kOwnerFile));
}

void Stores::adopt(PartitionId partition) const {
  const std::string inside = path_of({partition, kAdopted});
  disk_->make_folder(inside);
  for (const char* name :
       {kCheckpointsFolder, kJournalFolder, kProgressFile, kWitnessFile, kCleanStopFile, kOwnerFile}) {
    if (!has_entry(*disk_, path(), name)) continue;
    disk_->rename(fmt::format("{}/{}", path(), name), fmt::format("{}/{}", inside, name));
    disk_->sync_folder(inside);
    disk_->sync_folder(path());
  }
}

// A folder that has been emptied would start as a new one, and seem complete.
std::set<StoreId> Stores::list() const {
  std::set<StoreId> stores;
  for (const std::string& name : disk_->list(folder())) {
    const std::optional<StoreId> store = store_named(name);
    if (store && is_data_directory(*disk_, path_of(*store))) stores.insert(*store);
  }
  return stores;
}

std::shared_ptr<DataDirectory> Stores::open(const Seat& seat, std::uint64_t copy) const {
  return std::make_shared<DataDirectory>(disk_, path_of({seat.member, copy}), seat);
}

Journal::Config Stores::journal_of(StoreId store, std::uint64_t first_piece_id) const {
  Journal::Config config = journal_;
  config.directory = path_of(store);
  config.first_piece_id = first_piece_id;
  return config;
}

// Renamed first, so that a crash leaves no half of a copy.
void Stores::remove(StoreId store) const {
  if (!has_entry(*disk_, folder(), name_of(store))) return;
  const std::string doomed = path_of(store) + std::string(kPartial);
  disk_->rename(path_of(store), doomed);
  disk_->sync_folder(folder());
  disk_->remove(doomed);
}

}  // namespace tensorhold
