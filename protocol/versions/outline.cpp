#include "protocol/versions/outline.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {

PartitionId partition_of_part(PartId part, PartitionId home, PartitionId partitions) {
  const std::uint64_t rank = part >> 32;
  return rank == kRankOfTheHome
             ? home
             : static_cast<PartitionId>((home + rank + static_cast<std::uint32_t>(part)) % partitions);
}

std::string name_of_part(PartId part) { return fmt::format("{:016x}", part); }

PartId part_named(std::string_view name) {
  PartId part = 0;
  std::from_chars(name.data(), name.data() + name.size(), part, 16);
  if (name != name_of_part(part))
    throw invalid_argument("'{:.100}' names no part of a version", printable(name));
  return part;
}

std::uint64_t Outline::bytes() const {
  std::uint64_t total = 0;
  for (const Stream& stream : streams) total += stream.bytes;
  return total;
}

std::vector<PartitionId> Outline::partitions(PartitionId home, PartitionId count) const {
  std::set<PartitionId> used = {home};
  for (const Stream& stream : streams) {
    for (std::uint64_t place = 0; place < std::min<std::uint64_t>(stream.parts(), count); ++place)
      used.insert(partition_of_part(stream.part(place), home, count));
  }
  return {used.begin(), used.end()};
}

Tensor bytes_in(std::shared_ptr<Storage> payload) {
  const auto size = static_cast<std::int64_t>(payload ? payload->size() : 0);
  return {std::move(payload), 0, DType::kUInt8, {size}};
}

}  // namespace tensorhold
