// From a cluster to a folder.
#include "tensorhold/backup.h"

#include <list>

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
  Source(Holder& holder, PartitionId partition, Disk& disk, std::string folder, Heading heading)
      : holder_(holder),
        partition_(partition),
        disk_(disk),
        folder_(std::move(folder)),
        heading_(std::move(heading)) {
    begin();
  }

  std::uint64_t bytes() const { return bytes_; }

  // Writes the next record or page, while the owner makes the one after it. False once there is none left.
  bool advance() {
    std::optional<Value> item;
    while (!(item = receive())) begin();
    FolderWriter& writer = writer_.value();
    if (item->is_none()) {
      writer.finish();
      return false;
    }
    ask(false);
    if (const auto* record = item->get_if<std::string>()) {
      writer.add(parse_record(*record));
    } else if (item->get_if<bool>() != nullptr) {
      bytes_ -= writer.retract();
    } else {
      bytes_ += writer.add(to_page(*item));
    }
    return true;
  }

 private:
  void begin() {
    writer_.emplace(disk_, folder_, backup_folder_name(partition_), Seat::of(holder_.map(), partition_),
                    heading_);
    bytes_ = 0;
    ask(true);
  }

  void ask(bool anew) {
    next_ = request_value(holder_, partition_, {op::Dump{anew}, holder_.requester().deadline({})});
  }

  // Any answer says which run of the owner gave it.
  Response greet() const {
    Requester& requester = holder_.requester();
    return holder_.router()
        .submit(partition_, {op::ListGenerations{"backup"}, requester.deadline({})})
        .response.get();
  }

  // Empty if the owner has restarted cleanly, and so has all that it had, but not its place in it.
  std::optional<Value> receive() {
    try {
      const Value& item = next_.get();
      require_history(holder_.router().standing(partition_).history);
      return item;
    } catch (const Error& error) {
      if (error.code() != Code::kExpired && error.code() != Code::kOwnerLost) throw;
      const Response now = greet();
      require_history(now.history);
      if (std::exchange(run_.incarnation, now.incarnation) == now.incarnation) throw;
      return std::nullopt;
    }
  }

  void require_history(HistoryId history) const {
    if (history == run_.history) return;
    throw rolled_back("{} restarted during the backup, and lost some of its state; run the backup again",
                      holder_.map().head_name(partition_));
  }

  Holder& holder_;
  const PartitionId partition_;
  Disk& disk_;
  const std::string folder_;
  const Heading heading_;
  Response run_ = greet();
  std::optional<FolderWriter> writer_;
  Future<Value> next_ = ready_future(Value());
  std::uint64_t bytes_ = 0;
};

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
  for (const std::string& name : disk->list(path)) {
    if (name.starts_with("owner-")) disk->remove(fmt::format("{}/{}", path, name));
  }

  const Heading heading{.id = random_id(), .cause = "backup", .time = unix_seconds()};
  std::list<Source> sources;
  for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition)
    sources.emplace_back(holder, partition, *disk, path, heading);

  // The owners take turns, and each makes its next page while the others' are written.
  for (std::uint64_t done = 0; !sources.empty();) {
    Source& source = sources.front();
    done -= source.bytes();
    const bool has_more = source.advance();
    done += source.bytes();
    if (!has_more) {
      sources.pop_front();
      continue;
    }
    if (progress) progress("backing up", done, std::max(total, done));
    sources.splice(sources.end(), sources, sources.begin());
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
