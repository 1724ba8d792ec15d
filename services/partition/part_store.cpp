#include "services/partition/part_store.h"

#include "core/fail.h"

namespace tensorhold {

const PartStore::Share* PartStore::find(const ObjectKey& version) const {
  const auto found = entries_.find(version);
  return found != entries_.end() ? &found->second : nullptr;
}

const Tensor* PartStore::find(const ObjectKey& version, PartId part) const {
  const Share* const share = find(version);
  return share != nullptr && share->parts.contains(part) ? &share->parts.at(part) : nullptr;
}

std::uint64_t PartStore::bytes_of(const std::string& name) const {
  std::uint64_t total = 0;
  for (const auto& [version, share] : named(name)) total += share.bytes;
  return total;
}

// A part that comes again has the same bytes.
void PartStore::apply(const ObjectKey& version, const change::PutParts& put) {
  Share& share = entries_[{version.name, version.generation}];
  share.number = put.number;
  share.history = put.history;
  share.last_put = ++puts_;
  for (const auto& [name, part] : put.parts) {
    if (part.dtype() != DType::kUInt8 || !part.contiguous()) throw invalid_argument("a part is not of bytes");
    if (!share.parts.emplace(part_named(name), part).second) continue;
    share.bytes += part.bytes();
    bytes_ += part.bytes();
  }
}

void PartStore::apply(const ObjectKey& version, change::DropParts) {
  auto dropped = entries_.extract(version);
  if (!dropped) return;
  bytes_ -= dropped.mapped().bytes;
  host_->free_elsewhere(std::make_shared<Share>(std::move(dropped.mapped())));
}

void PartStore::inherit(const PartStore& head) {
  entries_ = head.entries_;
  bytes_ = head.bytes_;
  puts_ = head.puts_;
}

}  // namespace tensorhold
