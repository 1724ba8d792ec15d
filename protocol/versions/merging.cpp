#include "protocol/versions/merging.h"

#include <absl/container/flat_hash_map.h>
#include <xxhash.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

// Small enough to take an owner's worker a few milliseconds, and to be asked for again at little cost.
constexpr std::uint64_t kMaxPartBytes = std::uint64_t{16} << 20;

constexpr std::size_t kMostFragments = 65'536;

std::uint64_t padded(std::uint64_t bytes) {
  return (bytes + Payload::kAlignment - 1) / Payload::kAlignment * Payload::kAlignment;
}

class Merger {
 public:
  explicit Merger(const std::vector<Outline>& offers) : offers_(offers), places_(offers.size()) {
    plan_.tasks.resize(offers.size());
    for (std::uint32_t rank = 0; rank < offers.size(); ++rank) {
      plan_.tasks[rank].stream.rank = rank;
      places_[rank].resize(offers[rank].keys.size());
    }
  }

  VersionPlan merge(Spread spread) && {
    for (std::uint32_t rank = 0; rank < offers_.size(); ++rank) gather_keys(rank);
    for (std::uint32_t rank = 0; rank < offers_.size(); ++rank) gather_values(rank);
    check_names();
    for (std::uint32_t key = 0; key < givers_.size(); ++key) lay_out(key);
    for (RankTask& task : plan_.tasks) {
      Outline::Stream& stream = task.stream;
      const std::uint64_t owners =
          std::clamp<std::uint64_t>(stream.bytes / spread.min_part_bytes, 1, spread.partitions);
      const std::uint64_t parts =
          owners * (1 + std::max<std::uint64_t>(stream.bytes, 1) / (owners * kMaxPartBytes + 1));
      stream.part_bytes = padded(std::max<std::uint64_t>((stream.bytes + parts - 1) / parts, 1));
      plan_.outline.streams.push_back(stream);
    }
    return std::move(plan_);
  }

 private:
  struct Giver {
    std::uint32_t rank = 0;
    std::uint32_t key = 0;  // in its offer
  };
  using Givers = std::span<const Giver>;
  using Place = std::pair<std::uint32_t, std::uint64_t>;  // a stream, and a byte of it

  const Outline::Key& offered(Giver giver) const { return offers_[giver.rank].keys[giver.key]; }
  const Box& box_of(Giver giver) const { return offered(giver).pieces.front().box; }

  void gather_keys(std::uint32_t rank) {
    for (std::uint32_t own = 0; own < offers_[rank].keys.size(); ++own) {
      const Outline::Key& key = offers_[rank].keys[own];
      const auto [known, is_new] = by_name_.try_emplace(key.name, givers_.size());
      if (is_new) {
        plan_.outline.keys.push_back({key.name, key.dtype, key.shape});
        givers_.emplace_back();
      }
      std::vector<Giver>& givers = givers_[known->second];
      if (!is_new && givers.back().rank == rank)
        throw invalid_argument("the key '{}' is given twice", printable(key.name));
      givers.push_back({rank, own});
      const Outline::Key& first = offered(givers.front());
      if (first.shape == key.shape && first.dtype == key.dtype) continue;
      throw invalid_argument("{} is {} of shape {} on rank {}, but {} of shape {} on rank {}",
                             describe_key(key.name), name_of(first.dtype), to_string(first.shape),
                             givers.front().rank, name_of(key.dtype), to_string(key.shape), rank);
    }
  }

  void gather_values(std::uint32_t rank) {
    Outline& outline = plan_.outline;
    for (const auto& [name, value] : offers_[rank].extras) {
      if (by_name_.contains(name))
        throw invalid_argument("{} is given as a tensor, and as none", describe_key(name));
      const auto [first, is_new] = extras_.try_emplace(name, rank, value);
      if (is_new) outline.extras.emplace_back(name, value);
      if (first->second.second != value)
        throw invalid_argument("{} differs between ranks {} and {}", describe_key(name), first->second.first,
                               rank);
    }
    const std::string& meta = offers_[rank].meta;
    if (outline.meta.empty()) outline.meta = meta;
    if (!meta.empty() && meta != outline.meta)
      throw invalid_argument("the meta of rank {} differs from an earlier rank's; give it on one rank alone",
                             rank);
  }

  void check_names() const {
    const Outline& outline = plan_.outline;
    const std::size_t count = outline.keys.size() + outline.extras.size();
    if (count == 0) throw invalid_argument("a version has 1 to {} keys, not 0", kMaxPublishedKeys);
    if (count > kMaxPublishedKeys)
      throw past_limit("a version has 1 to {} keys, not {}", kMaxPublishedKeys, count);
    for (const Outline::Key& key : outline.keys) {
      if (count > 1 || !key.name.empty()) check_name("a key", key.name);
    }
    for (const auto& [name, value] : outline.extras) check_name("a key", name);
  }

  void lay_out(std::uint32_t index) {
    Outline::Key& key = plan_.outline.keys[index];
    std::vector<Giver>& givers = givers_[index];
    std::erase_if(givers, [this](Giver giver) { return box_of(giver).volume() == 0; });
    std::ranges::stable_sort(givers, {}, [this](Giver giver) -> const Box& { return box_of(giver); });
    std::vector<Giver> distinct;
    for (auto first = givers.begin(); first != givers.end();) {
      const auto end =
          std::find_if(first, givers.end(), [&](Giver other) { return box_of(other) != box_of(*first); });
      const auto [stream, at] = place(index, {first, end});
      key.pieces.push_back({box_of(*first), stream, at});
      distinct.push_back(*first);
      first = end;
    }
    if (distinct.size() != 1 || key.pieces.front().box.extent != key.shape) {
      require_covered(key);
      note_overlaps(index, std::move(distinct));
    }
    if (key.pieces.empty()) return;
    const std::uint32_t twin =
        first_at_.try_emplace(Place(key.pieces.front().stream, key.pieces.front().at), index).first->second;
    const Outline::Key& earlier = plan_.outline.keys[twin];
    if (twin != index && earlier.shape == key.shape && earlier.pieces == key.pieces) key.tied_to = twin;
  }

  // Of the ranks that have the very same block, the one that has least to send so far sends it. None does if
  // it is tied to a block that has its place.
  Place place(std::uint32_t key, Givers givers) {
    std::optional<Place> found;
    for (const Giver giver : givers) {
      if (const auto twin = offered(giver).tied_to; twin && !found) found = places_[giver.rank][*twin];
    }
    if (!found) {
      const Giver sender =
          std::ranges::min(givers, {}, [this](Giver giver) { return plan_.tasks[giver.rank].stream.bytes; });
      RankTask& task = plan_.tasks[sender.rank];
      found = Place(sender.rank, padded(task.stream.bytes));
      task.stream.bytes = found->second + static_cast<std::uint64_t>(box_of(sender).volume()) *
                                              size_of(offered(sender).dtype);
      if (task.stream.bytes >> 56 != 0) throw past_limit("rank {} has more than 2^56 bytes", sender.rank);
      task.sends.push_back(sender.key);
    }
    for (const Giver giver : givers) places_[giver.rank][giver.key] = found;
    if (givers.size() == 1) return *found;
    const Box& box = box_of(givers.front());
    const VersionPlan::Overlap::Side first = ask_for_proof(givers.front(), box);
    for (const Giver other : givers.subspan(1))
      plan_.overlaps.push_back({key, box, first, ask_for_proof(other, box)});
    return *found;
  }

  VersionPlan::Overlap::Side ask_for_proof(Giver giver, const Box& box) {
    std::vector<RankTask::Proof>& proofs = plan_.tasks[giver.rank].proofs;
    proofs.push_back({giver.key, box.within(box_of(giver))});
    return {giver.rank, proofs.size() - 1};
  }

  // The pieces are in order, which leaves few gaps at any time.
  static void require_covered(const Outline::Key& key) {
    std::vector<Box> gaps;
    if (element_count(key.shape) > 0) gaps.push_back(Box::all_of(key.shape));
    for (const Outline::Piece& piece : key.pieces) {
      for (Box& gap : std::exchange(gaps, {})) {
        const std::optional<Box> filled = gap.meet(piece.box);
        filled ? gap.cut_out(*filled, gaps) : gaps.push_back(std::move(gap));
      }
      if (gaps.size() > kMostFragments) throw too_tangled(key);
    }
    if (gaps.empty()) return;
    throw invalid_argument("the pieces of {}, of shape {}, leave a gap: no rank has {}",
                           describe_key(key.name), to_string(key.shape), gaps.front().to_string());
  }

  // It sweeps along the axis that is cut most.
  void note_overlaps(std::uint32_t key, std::vector<Giver> givers) {
    if (givers.size() < 2) return;
    std::vector<std::set<std::int64_t>> cuts(box_of(givers.front()).offset.size());
    for (const Giver giver : givers) {
      for (std::size_t axis = 0; axis < cuts.size(); ++axis) cuts[axis].insert(box_of(giver).offset[axis]);
    }
    const auto axis = static_cast<std::size_t>(
        std::ranges::max_element(cuts, {}, [](const auto& offsets) { return offsets.size(); }) -
        cuts.begin());
    std::ranges::stable_sort(givers, {}, [&](Giver giver) { return box_of(giver).offset[axis]; });
    const std::size_t before = plan_.overlaps.size();
    for (auto one = givers.begin(); one != givers.end(); ++one) {
      const Box& box = box_of(*one);
      const std::int64_t end = box.offset[axis] + box.extent[axis];
      for (auto other = one + 1; other != givers.end() && box_of(*other).offset[axis] < end; ++other) {
        if (const std::optional<Box> common = box.meet(box_of(*other)))
          plan_.overlaps.push_back(
              {key, *common, ask_for_proof(*one, *common), ask_for_proof(*other, *common)});
      }
      if (plan_.overlaps.size() > before + kMostFragments) throw too_tangled(plan_.outline.keys[key]);
    }
  }

  static Error too_tangled(const Outline::Key& key) {
    return past_limit("the pieces of {} cut each other into more than {} blocks", describe_key(key.name),
                      kMostFragments);
  }

  const std::vector<Outline>& offers_;
  VersionPlan plan_;
  absl::flat_hash_map<std::string_view, std::size_t> by_name_;
  absl::flat_hash_map<std::string_view, std::pair<std::uint32_t, std::string_view>>
      extras_;                                             // with the first rank
  std::vector<std::vector<Giver>> givers_;                 // by key
  std::vector<std::vector<std::optional<Place>>> places_;  // by rank, and by key of its offer
  absl::flat_hash_map<Place, std::uint32_t> first_at_;     // the first key that starts there
};

}  // namespace

VersionPlan merge_offers(const std::vector<Outline>& offers, Spread spread) {
  return Merger(offers).merge(spread);
}

void VersionPlan::require_agreement(const std::vector<std::vector<std::uint64_t>>& checksums) const {
  for (const auto& [key, box, one, other] : overlaps) {
    if (checksums[one.rank][one.proof] == checksums[other.rank][other.proof]) continue;
    throw invalid_argument("the pieces of {} overlap in {}, where ranks {} and {} have different values",
                           describe_key(outline.keys[key].name), box.to_string(), one.rank, other.rank);
  }
}

std::vector<Payload> cut_into_parts(const RankTask& task,
                                    const std::function<std::pair<Tensor, DType>(std::uint32_t)>& piece) {
  const std::uint64_t part_bytes = task.stream.part_bytes;
  std::vector<Payload> parts;
  for (const std::uint32_t key : task.sends) {
    const auto [tensor, dtype] = piece(key);
    for (std::int64_t first = 0; first < tensor.size();) {
      if (parts.empty() || padded(parts.back().bytes()) == part_bytes) parts.emplace_back();
      const auto room =
          static_cast<std::int64_t>((part_bytes - padded(parts.back().bytes())) / size_of(dtype));
      const std::int64_t count = std::min(room, tensor.size() - first);
      parts.back().add(tensor, first, count, dtype);
      first += count;
    }
  }
  return parts;
}

std::uint64_t checksum_of(const Tensor& tensor, DType dtype) {
  constexpr std::int64_t kElementsAtOnce = 16'384;
  std::vector<std::byte> bytes(static_cast<std::size_t>(std::min(tensor.size(), kElementsAtOnce)) *
                               size_of(dtype));
  std::uint64_t checksum = 0;
  for (std::int64_t first = 0; first < tensor.size(); first += kElementsAtOnce) {
    const std::int64_t count = std::min(kElementsAtOnce, tensor.size() - first);
    read_elements(tensor, first, count, dtype, bytes.data());
    checksum = XXH3_64bits_withSeed(bytes.data(), static_cast<std::size_t>(count) * size_of(dtype), checksum);
  }
  return checksum;
}

}  // namespace tensorhold
