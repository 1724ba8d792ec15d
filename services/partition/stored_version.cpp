#include "services/partition/stored_version.h"

#include "core/integers.h"
#include "core/memory_budget.h"
#include "protocol/versions/merging.h"

namespace tensorhold {
namespace {

Page parts_from_keys(const Page& tensors) {
  const BudgetScope room(MemoryBudget::stretched());  // the parts take the place of the tensors
  std::vector<Outline> offers(1);
  for (const auto& [key, tensor] : tensors)
    offers[0].keys.push_back({key, tensor.dtype(), tensor.shape(), {{Box::all_of(tensor.shape())}}});
  VersionPlan plan = merge_offers(offers, {});
  Outline::Stream& stream = plan.outline.streams.front();
  stream.rank = kRankOfTheHome;
  const auto piece = [&tensors](std::uint32_t key) {
    return std::pair(tensors[key].second, tensors[key].second.dtype());
  };
  Page parts;
  for (const Payload& payload : cut_into_parts(plan.tasks.front(), piece)) {
    const Tensor part = Tensor::empty({static_cast<std::int64_t>(payload.bytes())}, DType::kUInt8);
    payload.read(0, {part.mutable_data(), part.bytes()});
    part.freeze();
    parts.emplace_back(name_of_part(stream.part(parts.size())), part);
  }
  parts.emplace_back(name_of_part(kOutlinePart), to_bytes(plan.outline));
  return parts;
}

}  // namespace

StoredVersion StoredVersion::from(Loaded loaded, PartitionId partition) {
  const Record& record = loaded.record;
  const auto number = static_cast<std::int64_t>(record.version);
  StoredVersion stored{record.id,
                       {number, record.home_history, std::move(loaded.tensors)},
                       record.published,
                       record.committed.has_value(),
                       record.rolled_back};
  if (record.id.generation != 0) return stored;

  stored.put.parts = parts_from_keys(stored.put.parts);
  PublishedVersion& version = stored.version.emplace(PublishedVersion{.id = record.version,
                                                                      .number = number,
                                                                      .highest = number,
                                                                      .epoch = 1,
                                                                      .publisher = record.creator,
                                                                      .partitions = {partition}});
  for (const auto& [name, part] : stored.put.parts) {
    version.id = mixed(version.id + checksum_of(part, DType::kUInt8));
    version.bytes += part.bytes();
  }
  stored.key.generation = version.id;
  return stored;
}

std::optional<change::Publish> StoredVersion::comeback() const {
  if (!is_current || !version) return std::nullopt;
  change::Publish publish{.version = *version, .rolled_back = rolled_back};
  publish.version.pins.clear();
  return publish;
}

}  // namespace tensorhold
