#include "client/admin/restore_plan.h"

#include <algorithm>

#include "client/admin/inspection.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "protocol/versions/outline.h"
#include "storage/footprint.h"

namespace tensorhold {

Record Placement::record_for(PartitionId partition) const {
  Record own = record;
  own.row_quota = row_quotas.empty() ? std::nullopt : std::optional(row_quotas.at(partition));
  return own;
}

void RestorePlan::keep(const ObjectInfo& present) {
  for (const std::string& owner : present.owners)
    lasting_bytes_[owner] += static_cast<std::uint64_t>(present.bytes) / present.owners.size();
}

void RestorePlan::add_version(const Gathered& version, const BytesDone& done) {
  const PartitionMap& partitions = map_.partitions();
  const PartitionId home = partitions.home_of(version.record.id.name);
  for (const auto& [folder, stored] : version.parts) {
    for (const SetSpec::Key& part : stored->record.spec.keys) {
      lasting_bytes_[map_.head_name(partition_of_part(part_named(part.name), home, partitions.size()))] +=
          static_cast<std::uint64_t>(element_count(part.shape));
    }
    for (const PageFile& file : stored->pages) {
      folder->read(file);
      done(file.bytes);
    }
  }
}

Placement RestorePlan::add(const Gathered& object, const BytesDone& done) {
  Placement placed{&object, object.record};
  Record& record = placed.record;
  const std::string& name = record.id.name;
  if (record.published) {
    add_version(object, done);
    return placed;
  }
  if (!record.spec.table)
    place(record.spec, name, map_);  // a publication of format 1 is spread much as a set is
  check_spec(record.spec, map_);

  const std::vector<PartitionId> partitions = partitions_of(name, record.spec, map_);
  std::optional<RowCensus> rows;
  if (record.spec.table) rows.emplace(record, map_);
  std::uint64_t bytes_before = 0;
  for (const auto& [folder, stored] : object.parts) {
    // Shards differ only if pushes went on during the backup.
    record.version = std::max(record.version, stored->record.version);
    bytes_before += stored->record.memory_bytes;
    for (const PageFile& file : stored->pages) {
      const Page page = folder->read(file);
      if (rows) rows->add(page);
      largest_page_ = std::max(largest_page_, file.bytes / partitions.size());
      done(file.bytes);
    }
  }
  if (rows) placed.row_quotas = rows->uneven_quotas();

  // What it took before includes what the footprint leaves out, such as admission counts, but also room that
  // was unused. To refuse a restore that would fit is the lesser evil only if a failure would lose something.
  const std::uint64_t least =
      replaces_ && record.spec.device.is_host() ? bytes_before / partitions.size() : 0;
  for (const PartitionId partition : partitions) {
    lasting_bytes_[map_.head_name(partition)] +=
        std::max(least, rows ? rows->footprint(partition) : footprint_of(record, partition));
  }
  return placed;
}

void RestorePlan::require_room(const Client& client) const {
  for (const auto& [owner, named] : lasting_bytes_) {
    const auto status = ask_for_report(client, owner, report::StatusQuery()).get();
    const std::uint64_t limit = status.memory_limit_bytes;
    const std::uint64_t bytes = named + status.reference_bytes;
    if (limit == 0 || (bytes <= limit - limit / 8 && bytes + largest_page_ <= limit)) continue;
    throw resource_exhausted(
        "{} would hold about {}, which is too much for its --max-memory of {}; raise that, or add owners",
        owner, human_bytes(bytes), human_bytes(limit));
  }
}

}  // namespace tensorhold
