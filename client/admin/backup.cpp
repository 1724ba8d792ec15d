// From a cluster to a folder.
#include "tensorhold/backup.h"

#include <list>

#include "client/admin/cut.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "rref/holder/requests.h"
#include "storage/backup_folder.h"
#include "storage/folder_writer.h"

namespace tensorhold {
namespace {

// Only a folder that bears our mark may be written over.
void make_way(Disk& disk, const std::string& folder) {
  const std::vector<std::string> names = disk.list(folder);
  if (has_entry(disk, folder, kBackupFile)) {
    throw conflict("'{}' holds a backup already; give a new folder", printable(folder));
  }
  if (!names.empty() && !has_entry(disk, folder, kUnfinishedBackupFile)) {
    throw conflict("'{}' is not empty; give a new folder", printable(folder));
  }
  disk.make_folder(folder);
}

// One partition's objects on their way to its folder.
class Source {
 public:
  Source(Holder& holder, PartitionId partition, Disk& disk, const std::string& folder, const Heading& heading)
      : holder_(holder),
        partition_(partition),
        writer_(disk, folder, backup_folder_name(partition), Seat::of(holder.map(), partition), heading) {}

  void ask(std::optional<op::Cut> anew) {
    next_ = request_value(holder_, partition_, {op::Dump{anew}, holder_.requester().deadline({})});
  }

  // Writes the next record or page, while the owner makes the one after it. Gives the bytes written, or
  // nothing once there is none left.
  std::optional<std::uint64_t> advance() {
    const Value item = next_.get();
    if (item.is_none()) {
      writer_.finish();
      return std::nullopt;
    }
    ask(std::nullopt);
    const auto* record = item.get_if<std::string>();
    if (record == nullptr) return writer_.add(to_page(item));
    writer_.add(parse_record(*record));
    return 0;
  }

 private:
  Holder& holder_;
  const PartitionId partition_;
  FolderWriter writer_;
  Future<Value> next_ = ready_future(Value());
};

// The history of each partition's head, from an answer that it gives now.
std::vector<HistoryId> histories_of(Holder& holder) {
  std::vector<HistoryId> histories;
  for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition) {
    Submission greeting{op::ListGenerations{"backup"}, holder.requester().deadline({})};
    histories.push_back(holder.router().submit(partition, std::move(greeting)).response.get().history);
  }
  return histories;
}

// Writes all the partitions' folders, of one moment.
void copy_partitions(const std::shared_ptr<Holder>& holder, Disk& disk, const std::string& path, op::Cut cut,
                     const BytesDone& progress) {
  for (const std::string& name : disk.list(path)) {
    if (name.starts_with("owner-")) disk.remove(fmt::format("{}/{}", path, name));
  }
  const Heading heading{.id = random_id(), .cause = "backup", .time = unix_seconds()};
  std::list<Source> sources;
  for (PartitionId partition = 0; partition < holder->map().partitions().size(); ++partition)
    sources.emplace_back(*holder, partition, disk, path, heading);
  Requester& requester = holder->requester();
  cut.hold = requester.run([&] { return hold_for_backup(holder, requester.deadline({})); });
  for (Source& source : sources) source.ask(cut);

  // The owners take turns, and each makes its next page while the others' are written.
  for (std::uint64_t done = 0; !sources.empty();) {
    if (const std::optional<std::uint64_t> bytes = sources.front().advance()) {
      progress(done += *bytes);
      sources.splice(sources.end(), sources, sources.begin());
    } else {
      sources.pop_front();
    }
  }
}

}  // namespace

std::vector<CopiedObject> back_up(const Client& client, const std::string& folder,
                                  const ProgressSink& progress) {
  const std::string path = expand_home(folder);
  Holder& holder = *state_of(client)->holder;
  std::uint64_t total = 0;
  for (const ObjectInfo& object : client.objects()) total += static_cast<std::uint64_t>(object.bytes);

  const std::shared_ptr<Disk> disk = system_disk();
  make_way(*disk, path);
  const std::shared_ptr<void> lock = disk->lock(path + "/" + kUnfinishedBackupFile);
  if (!lock) throw conflict("another backup is being written to '{}'", printable(path));

  const std::vector<HistoryId> histories = histories_of(holder);
  for (op::Cut cut;; ++cut.attempt) {
    try {
      copy_partitions(state_of(client)->holder, *disk, path, cut, [&](std::uint64_t done) {
        if (progress) progress("backing up", done, std::max(total, done));
      });
      break;
    } catch (const Error& error) {
      if (!is_worth_another_cut(error) && error.code() != Code::kExpired) throw;
    }
    const std::vector<HistoryId> now = histories_of(holder);
    if (const auto other = std::ranges::mismatch(now, histories).in1; other != now.end()) {
      throw rolled_back("{} restarted during the backup, and lost some of its state; run the backup again",
                        holder.map().head_name(static_cast<PartitionId>(other - now.begin())));
    }
  }
  replace_file(*disk, path, kBackupFile, to_json(Seat::of(holder.map(), 0)));
  disk->remove(path + "/" + kUnfinishedBackupFile);

  const std::vector<Folder> written = open_backup(*disk, path);
  std::vector<CopiedObject> saved;
  for (const auto& [name, object] : gather(written)) {
    saved.push_back({name, object.record.kind(), object.bytes(), object.whole ? "saved" : "incomplete"});
  }
  return saved;
}

}  // namespace tensorhold
