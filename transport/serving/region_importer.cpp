#include "transport/serving/region_importer.h"

#include "core/fail.h"

namespace tensorhold {

void RegionImporter::on_notice(const Sharing& notice, const Claim& claim, const FlowLimits& limits) {
  using Kind = Sharing::Kind;
  if (notice.kind == Kind::kDetach) regions_.erase(notice.region);
  if (notice.kind != Kind::kRing && notice.kind != Kind::kArrays) return;

  std::shared_ptr<Storage> memory = claim ? claim(notice.region) : nullptr;
  const bool is_ring = notice.kind == Kind::kRing;
  const bool takes = memory && notice.region != Place::kSink && regions_.size() < kMaxRegionsPerLease &&
                     (!is_ring || (!ring_ && memory->size() / 2 >= Ring::bytes_for(limits)));
  if (takes && is_ring) ring_.emplace(notice.region, memory, memory->size() / 2, limits);
  if (takes) regions_[notice.region] = std::move(memory);
  notices_.push_back({takes ? Kind::kAttached : Kind::kRefused, notice.region});
}

std::optional<Sharing> RegionImporter::take_notice() {
  if (notices_.empty()) return std::nullopt;
  const Sharing notice = notices_.front();
  notices_.pop_front();
  return notice;
}

Tensor RegionImporter::at(const Place& place) const {
  const auto region = regions_.find(place.region);
  if (region == regions_.end() || bytes_at(*region->second, place).empty()) {
    throw invalid_argument("it names shared memory that there is not");
  }
  return {region->second, place.offset, DType::kUInt8, {static_cast<std::int64_t>(place.bytes)}};
}

std::vector<Tensor> RegionImporter::at(const std::vector<Place>& places) const {
  std::vector<Tensor> tensors;
  tensors.reserve(places.size());
  for (const Place& place : places) tensors.push_back(at(place));
  return tensors;
}

}  // namespace tensorhold
