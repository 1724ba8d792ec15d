#include "storage/footprint.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "core/fail.h"
#include "core/integers.h"
#include "core/text.h"
#include "protocol/specs/table_spec.h"
#include "tensor/cpu/host_memory.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {
namespace {

// The size of a table's index depends only on how many ids each slot has, and not on their order.
std::uint64_t index_bytes_for(std::span<const std::size_t> ids_by_slot, SlotRange slots = {}) {
  const std::span<const std::size_t> counts = ids_by_slot.subspan(slots.first, slots.count);
  const std::size_t ids = std::accumulate(counts.begin(), counts.end(), std::size_t{0});
  const std::size_t bytes = slots.segment_bytes_for(ids);
  if (ids <= slots.most_ids_in(bytes)) return bytes;
  const auto [lower, upper] = slots.halves();
  return index_bytes_for(ids_by_slot, lower) + index_bytes_for(ids_by_slot, upper);
}

// An array of rows doubles while it is small, and then grows by slabs.
std::uint64_t slab_bytes_for(std::uint64_t rows, std::uint64_t row_bytes) {
  const std::uint64_t per_slab = std::bit_ceil((kLeastSlabBytes + row_bytes - 1) / row_bytes);
  if (rows == 0) return 0;
  return row_bytes * (rows < per_slab ? std::bit_ceil(rows) : (rows + per_slab - 1) / per_slab * per_slab);
}

}  // namespace

std::size_t SlotRange::segment_bytes_for(std::size_t ids) const {
  const std::size_t bytes = std::max(std::bit_ceil(ids * kLeastBytesPerId), kLeastSegmentBytes);
  return count > 1 ? std::min(bytes, cpu::kHugePageBytes) : bytes;
}

std::size_t SlotRange::most_ids_in(std::size_t bytes) const {
  const std::size_t ids = bytes / kLeastBytesPerId;
  // All segments fill at the same rate. With equal limits, one request would have to split many of them.
  return count > 1 && bytes == cpu::kHugePageBytes ? ids + mixed(first) % (ids / 12) : ids;
}

std::uint64_t bookkeeping_bytes(const SetSpec& spec) {
  constexpr std::uint64_t kBytesPerPart = 6 << 10;
  constexpr std::uint64_t kBytesPerKey = 1 << 10;
  constexpr std::uint64_t kBytesPerTable = 16 << 10;  // its index's directory, and its groups of counts
  if (spec.table) return kBytesPerPart + kBytesPerTable;
  std::uint64_t bytes = kBytesPerPart + spec.slices.size() * sizeof(SetSpec::Slice);
  for (const SetSpec::Key& key : spec.keys) bytes += kBytesPerKey + key.name.size();
  return bytes;
}

std::uint64_t footprint_of(const Record& record, PartitionId partition) {
  const SetSpec& spec = record.spec;
  const std::uint64_t state_copies = (spec.optimizer ? moments_of(*spec.optimizer) : 0) +
                                     (std::holds_alternative<Sync>(spec.consistency) ? 1 : 0);
  std::uint64_t bytes = record.is_publication ? 0 : bookkeeping_bytes(spec);
  for (const SetSpec::Slice& slice : spec.slices) {
    if (slice.partition != partition || !spec.device.is_host()) continue;
    const SetSpec::Key& key = spec.keys[slice.key];
    bytes += static_cast<std::uint64_t>(slice.count) * size_of(key.stored()) *
             (key.trainable ? 1 + state_copies : 1);
  }
  return bytes;
}

void RowCensus::add(const Page& page) {
  const RowPage rows = RowPage::from(page);
  if (!rows.weights) return;
  for (const std::int64_t id : rows.ids.values<std::int64_t>()) ++by_slot_[PartitionMap::slot_of(id)];
}

std::uint64_t RowCensus::footprint(PartitionId partition) const {
  constexpr std::uint64_t kUsageBytesPerRow = 8;
  constexpr std::uint64_t kRecencyBytesPerRow = 24;
  const TableSpec& table = record_.spec.table.value();
  std::vector<std::size_t> here(PartitionMap::kSlots);
  for (std::uint32_t slot = 0; slot < PartitionMap::kSlots; ++slot) {
    if (map_.partitions().partition_of_slot(slot) == partition)
      here[slot] = static_cast<std::size_t>(by_slot_[slot]);
  }
  const std::uint64_t rows = std::accumulate(here.begin(), here.end(), std::uint64_t{0});
  std::uint64_t bytes = bookkeeping_bytes(record_.spec) + index_bytes_for(here);
  bytes += slab_bytes_for(rows, RowLayout(table.dim, table.dtype, record_.spec.optimizer).bytes());
  bytes += slab_bytes_for(rows, kUsageBytesPerRow);
  return bytes + (table.keeps_order_of_use() ? slab_bytes_for(rows, kRecencyBytesPerRow) : 0);
}

std::vector<std::int64_t> RowCensus::uneven_quotas() const {
  const std::optional<std::int64_t>& limit = record_.spec.table.value().max_rows;
  if (!limit) return {};
  std::vector<std::int64_t> rows(map_.partitions().size());
  for (std::uint32_t slot = 0; slot < PartitionMap::kSlots; ++slot)
    rows[map_.partitions().partition_of_slot(slot)] += by_slot_[slot];
  // A backup that was taken while rows came and went has more than the table ever held at once.
  if (std::accumulate(rows.begin(), rows.end(), std::int64_t{0}) > *limit) return {};

  std::vector<std::int64_t> quotas;
  std::int64_t excess = -*limit;
  for (PartitionId partition = 0; partition < map_.partitions().size(); ++partition) {
    excess +=
        quotas.emplace_back(std::max(quota_of(*limit, partition, map_.partitions().size()), rows[partition]));
  }
  if (excess == 0) return {};
  while (excess > 0) {
    const std::int64_t before = excess;
    const std::int64_t each = std::max<std::int64_t>(excess / map_.partitions().size(), 1);
    for (PartitionId partition = 0; partition < map_.partitions().size(); ++partition) {
      const std::int64_t given =
          std::min({each, excess, quotas[partition] - std::max<std::int64_t>(rows[partition], 1)});
      quotas[partition] -= given;
      excess -= given;
    }
    if (excess < before) continue;
    throw conflict(
        "'{}' has max_rows={}, which is too few for {} partitions to keep all its rows; restore onto fewer",
        printable(record_.id.name), *limit, map_.partitions().size());
  }
  return quotas;
}

}  // namespace tensorhold
