// From a cluster to a folder.
#include "tensorhold/backup.h"

#include <list>

#include "archive/backup_folder.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/requests.h"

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

struct Source {
  MemberIndex owner;
  FolderWriter writer;
  Future<Value> next;
};

}  // namespace

std::vector<CopiedObject> back_up(const Client& client, const std::string& folder,
                                  const ProgressSink& progress) {
  Holder& holder = *client.state()->holder;
  std::uint64_t total = 0;
  for (const ObjectInfo& object : client.objects()) total += static_cast<std::uint64_t>(object.bytes);

  const std::shared_ptr<Disk> disk = system_disk();
  make_way(*disk, folder);
  const std::shared_ptr<void> lock = disk->lock(folder + "/" + kUnfinishedBackupFile);
  if (!lock) throw conflict("another backup is being written to '{}'", printable(folder));
  for (const std::string& name : disk->list(folder)) {
    if (name.starts_with("owner-")) disk->remove(fmt::format("{}/{}", folder, name));
  }

  const auto ask = [&holder](MemberIndex owner, bool anew) {
    return request_value(holder, owner, {op::Dump{anew}, holder.requester().deadline({})});
  };
  const Heading heading{.id = random_id(), .cause = "backup", .time = unix_seconds()};
  std::list<Source> sources;
  for (MemberIndex owner = 0; owner < holder.map().size(); ++owner) {
    sources.push_back(
        {owner,
         FolderWriter(*disk, folder, backup_folder_name(owner), Seat::of(holder.map(), owner), heading),
         ask(owner, true)});
  }

  // The owners take turns, and each makes its next page while the others' are written.
  for (std::uint64_t done = 0; !sources.empty();) {
    Source& source = sources.front();
    const Value item = source.next.get();
    if (item.is_none()) {
      source.writer.finish();
      sources.pop_front();
      continue;
    }
    source.next = ask(source.owner, false);
    if (const auto* record = item.get_if<std::string>()) {
      source.writer.add(parse_record(*record));
    } else {
      done += source.writer.add(to_page(item));
    }
    if (progress) progress("backing up", done, std::max(total, done));
    sources.splice(sources.end(), sources, sources.begin());
  }
  replace_file(*disk, folder, kBackupFile, to_json(Seat::of(holder.map(), 0)));
  disk->remove(folder + "/" + kUnfinishedBackupFile);

  const std::vector<Folder> written = open_backup(*disk, folder);
  std::vector<CopiedObject> saved;
  for (const auto& [name, object] : gather(written)) {
    saved.push_back({name, object.record.kind(), object.bytes(), object.whole ? "saved" : "incomplete"});
  }
  return saved;
}

}  // namespace tensorhold
