// Finds, without running an owner, any damage that would make an owner refuse a data directory or fall back
// to an older checkpoint.
#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "storage/backup_folder.h"
#include "storage/data_folder.h"
#include "storage/journal_segments.h"
#include "storage/progress.h"
#include "tensorhold/backup.h"

namespace tensorhold {
namespace {

// Beyond their checksums, an object's pages must be what its record says.
void verify_pages(const Folder& folder, const StoredObject& stored, const BytesDone& done) {
  const Seat& seat = folder.manifest().seat;
  const SetSpec& spec = stored.record.spec;
  std::map<std::string, std::int64_t> lacking;  // elements by key
  for (const SetSpec::Slice& slice : spec.slices) {
    if (slice.partition == seat.member) lacking[spec.keys[slice.key].name] += slice.count;
  }
  bool matches = true;
  for (const PageFile& file : stored.pages) {
    const Page page = folder.read(file);
    if (StagedPage::is_one(page)) {
      matches &= stored.record.order && StagedPage::from(page).place < stored.record.order->staged.size();
    } else if (spec.table && !is_of_removed_rows(page)) {
      const RowPage rows = RowPage::from(page);
      matches &= !rows.weights || rows.weights->shape().back() == spec.table->dim;
    } else if (!spec.table) {
      for (const Run& run : runs_of(page)) lacking[run.key] -= run.weights.size();
    }
    done(file.bytes);
  }
  if (matches && std::ranges::all_of(lacking, [](const auto& key) { return key.second == 0; })) return;
  throw invalid_argument("the pages of '{}' in '{}' do not match its record",
                         printable(stored.record.id.name), printable(folder.path()));
}

std::uint64_t parse_map_version(std::string_view text) {
  const nlohmann::json map = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!map.contains("version") || !map["version"].is_number_unsigned())
    throw invalid_argument("it is not a cluster's map");
  return map["version"];
}

class Verifier {
 public:
  explicit Verifier(const ProgressSink& progress) : progress_(progress) {}

  std::vector<VerifiedCheckpoint> run(const std::string& path) && {
    if (Folder::is_at(*disk_, path)) {
      check_checkpoint(path);
    } else if (has_entry(*disk_, path, kBackupFile) || has_entry(*disk_, path, kUnfinishedBackupFile)) {
      check_backup(path);
    } else if (has_copies(path)) {
      check_copies(path);
    } else if (is_data_directory(*disk_, path) ||
               !checkpoint_numbers_in(*disk_, path + "/" + kCheckpointsFolder).empty()) {
      check_directory(path);
    } else {
      if (path.ends_with(kCheckpointsFolder)) check_checkpoints_in(path);
      check_cluster(path);
      for (const std::string& name : sorted_names_in(path)) {
        if (const std::string inner = fmt::format("{}/{}", path, name); has_copies(inner))
          check_copies(inner);
      }
    }
    return std::move(rows_);
  }

 private:
  struct Read {
    std::string path;
    Seat seat;
    Heading heading;
  };

  // Empty if its manifest cannot be read.
  std::optional<Read> check_checkpoint(const std::string& path) {
    VerifiedCheckpoint& row = rows_.emplace_back(VerifiedCheckpoint{path});
    std::optional<Read> read;
    try {
      const Folder folder(*disk_, path);
      const Manifest& manifest = folder.manifest();
      read = {path, manifest.seat, manifest.heading};
      row = {.path = path,
             .owner = manifest.seat.members.at(manifest.seat.member),
             .tag = manifest.heading.tag,
             .time = manifest.heading.time,
             .objects = std::ssize(manifest.objects),
             .bytes = manifest.bytes(),
             .not_finite = manifest.heading.not_finite};
      std::uint64_t done = 0;
      const BytesDone count = [&](std::uint64_t more) {
        if (progress_) progress_(path, done += more, row.bytes);
      };
      for (const StoredObject& stored : manifest.objects) verify_pages(folder, stored, count);
    } catch (const Error& error) {
      row.damage = error.what();
    }
    return read;
  }

  void check_backup(const std::string& path) {
    const MemberIndex members = seat_of_backup(*disk_, path).map().size();
    for (MemberIndex member = 0; member < members; ++member)
      check_checkpoint(path + "/" + backup_folder_name(member));
    try {
      if (is_sound_since(0)) open_backup(*disk_, path);
    } catch (const Error& mixed) {
      rows_.back().damage = mixed.what();
    }
  }

  // The oldest first. Their owner may be running, and replace them while they are read.
  std::vector<Read> check_checkpoints_in(const std::string& folder) {
    std::vector<Read> found;
    std::optional<std::uint64_t> last;
    for (bool overtaken = true; std::exchange(overtaken, false);) {
      for (const std::uint64_t number : checkpoint_numbers_in(*disk_, folder)) {
        if (number <= last) continue;
        last = number;
        std::optional<Read> read = check_checkpoint(folder + "/" + name_of_checkpoint(number));
        overtaken = !rows_.back().damage.empty() && !has_entry(*disk_, folder, name_of_checkpoint(number));
        if (overtaken) rows_.pop_back();
        if (read && !overtaken) found.push_back(std::move(*read));
      }
    }
    return found;
  }

  // Gives the seat of the directory, if that can be read.
  std::optional<Seat> check_directory(const std::string& path) {
    const std::size_t first_row = rows_.size();
    std::optional<Seat> seat = parsed(path, kOwnerFile, parse_seat);
    const std::optional<CleanStop> stop = parsed(path, kCleanStopFile, parse_clean_stop);
    const std::string folder = path + "/" + kCheckpointsFolder;
    std::vector<Read> found;
    try {
      found = check_checkpoints_in(folder);
    } catch (const Error& error) {
      blame(folder, error.what());
    }

    const Read* newest_whole = nullptr;
    for (const Read& read : found) {
      if (!seat) seat = read.seat;
      if (read.heading.names.empty()) newest_whole = &read;
      if (read.seat == *seat) continue;
      std::ranges::find(rows_, read.path, &VerifiedCheckpoint::path)->damage =
          fmt::format("'{}' is a checkpoint of {}, in the data directory of {}", printable(read.path),
                      read.seat.describe(), seat->describe());
    }
    if (!is_sound_since(first_row)) return seat;
    const bool had_checkpoints = stop || !found.empty() || has_entry(*disk_, path, kWitnessFile);
    if (newest_whole == nullptr && (had_checkpoints || !has_entry(*disk_, path, kProgressFile))) {
      blame(path, fmt::format("'{}' has no checkpoint of all objects, so psd would {}", printable(path),
                              had_checkpoints ? "refuse it" : "start with nothing"));
    } else if (stop && stop->checkpoint != newest_whole->heading.id) {
      blame(path,
            fmt::format("the newest checkpoint in '{}' is not that of the last stop, so psd would roll back",
                        printable(path)));
    } else {
      check_journal(path, newest_whole != nullptr ? newest_whole->heading.entry : 0, found.empty());
    }
    return seat;
  }

  // Whether it is the data directory of an owner in a replicated cluster.
  bool has_copies(const std::string& path) const {
    std::error_code ignored;
    return std::filesystem::exists(path + "/" + kMapFile, ignored) ||
           std::filesystem::is_directory(path + "/" + kPartitionsFolder, ignored);
  }

  // Each copy is laid out like a static owner's data directory. A running owner may remove one meanwhile.
  void check_copies(const std::string& path) {
    parsed(path, kMapFile, parse_map_version);
    if (!has_entry(*disk_, path, kPartitionsFolder)) return;
    const std::string folder = path + "/" + kPartitionsFolder;
    for (const std::string& name : sorted_names_in(folder)) {
      const std::string copy = fmt::format("{}/{}", folder, name);
      const std::size_t first_row = rows_.size();
      try {
        if (is_data_directory(*disk_, copy)) check_directory(copy);
      } catch (const Error& error) {
        blame(copy, error.what());
      }
      if (!has_entry(*disk_, folder, name)) rows_.resize(first_row);
      // In a cluster that was static once, a seat still names the partition after its owner of then.
      for (VerifiedCheckpoint& row : std::span(rows_).subspan(first_row))
        row.owner = "partition-" + name.substr(0, name.find('-'));
    }
  }

  // "2-..." comes before "10-...".
  std::vector<std::string> sorted_names_in(const std::string& folder) const {
    std::vector<std::string> names = disk_->list(folder);
    std::ranges::sort(names, {}, [](const std::string& name) { return std::pair(name.find('-'), name); });
    return names;
  }

  // It gets a row if it is damaged, or all that there is. A running owner may append and trim meanwhile.
  void check_journal(const std::string& directory, std::uint64_t last, bool is_alone) {
    VerifiedCheckpoint row{directory + "/" + kJournalFolder};
    const std::vector<std::uint64_t> checkpoints =
        checkpoint_numbers_in(*disk_, directory + "/" + kCheckpointsFolder);
    try {
      const std::optional<JournalProgress> progress = JournalProgress::read(*disk_, directory);
      if (!progress || progress->state == JournalProgress::State::kUnjournaled) {
        if (is_alone)
          throw not_found("there is no checkpoint and no journal, so psd would start with nothing");
        return;
      }
      SegmentReader reader(*disk_, row.path, last);
      for (; last < progress->written; ++last) {
        const std::optional<SegmentReader::Entry> entry = reader.next();
        if (!entry) break;
        row.bytes += reader.bytes_of(*entry).skip();
      }
      row.bytes += reader.check_other_pieces();
      if (last < progress->last_told())
        throw invalid_argument("{}, so psd would roll back", progress->doubt(last));
    } catch (const Error& error) {
      if (checkpoints != checkpoint_numbers_in(*disk_, directory + "/" + kCheckpointsFolder)) return;
      row.damage = fmt::format("'{}': {}", printable(row.path), error.what());
    }
    if (is_alone || !row.damage.empty()) rows_.push_back(std::move(row));
  }

  // A local cluster gives each owner the folder of its name. If a folder is named like that, the other
  // members must have theirs beside it.
  void check_cluster(const std::string& path) {
    const std::vector<std::string> folders = data_directories_in(*disk_, path);
    std::optional<Seat> first;
    for (const std::string& folder : folders) {
      const std::optional<Seat> seat = check_directory(folder);
      const std::string name = std::filesystem::path(folder).filename();
      if (!seat || std::ranges::count(seat->members, name) == 0) continue;
      if (!first) first = seat;
      if (seat->members.at(seat->member) != name) {
        blame(folder, fmt::format("'{}' is the data directory of {}", printable(folder), seat->describe()));
      } else if (seat->members != first->members) {
        blame(folder, fmt::format("'{}' is the data directory of {}, but that of {} lies beside it",
                                  printable(folder), seat->describe(), first->describe()));
      }
    }
    if (!first) return;
    for (const std::string& member : first->members) {
      const std::string folder = fmt::format("{}/{}", path, member);
      if (std::ranges::count(folders, folder) > 0) continue;
      blame(folder, fmt::format("'{}' is missing or empty, so its owner would start with nothing; if that "
                                "owner keeps its data elsewhere, verify each directory by itself",
                                printable(folder)));
    }
  }

  // Empty if the file is missing or damaged.
  template <class T>
  std::optional<T> parsed(const std::string& folder, const char* name, T (*parse)(std::string_view)) {
    const std::string path = folder + "/" + name;
    try {
      if (has_entry(*disk_, folder, name)) return parse(read_whole(*disk_, path));
    } catch (const Error& error) {
      blame(path, fmt::format("'{}': {}", printable(path), error.what()));
    }
    return std::nullopt;
  }

  void blame(const std::string& path, std::string damage) {
    rows_.push_back({.path = path, .damage = std::move(damage)});
  }

  bool is_sound_since(std::size_t first_row) const {
    return std::ranges::all_of(std::span(rows_).subspan(first_row),
                               [](const VerifiedCheckpoint& row) { return row.damage.empty(); });
  }

  const std::shared_ptr<Disk> disk_ = system_disk();
  const ProgressSink& progress_;
  std::vector<VerifiedCheckpoint> rows_;
};

}  // namespace

std::vector<VerifiedCheckpoint> verify_checkpoints(const std::string& folder, const ProgressSink& progress) {
  const std::string path = expand_home(folder);
  std::vector<VerifiedCheckpoint> found =
      Verifier(progress).run(path.substr(0, path.find_last_not_of('/') + 1));
  if (found.empty()) {
    throw not_found(
        "there is no checkpoint in '{}'; give an owner's data directory, a backup or one checkpoint",
        printable(path));
  }
  return found;
}

}  // namespace tensorhold
