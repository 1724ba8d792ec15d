// From the offers of all ranks to one outline. See Note [Versions].
#pragma once

#include <functional>

#include "protocol/versions/outline.h"

namespace tensorhold {

struct VersionPlan {
  // Two ranks have the same elements, and their checksums of those must be equal.
  struct Overlap {
    struct Side {
      std::uint32_t rank = 0;
      std::size_t proof = 0;
    };

    std::uint32_t key = 0;
    Box box;
    Side one;
    Side other;
  };

  // `checksums` has, by rank, one for each proof. Throws kInvalidArgument, which names the key.
  void require_agreement(const std::vector<std::vector<std::uint64_t>>& checksums) const;

  Outline outline;
  std::vector<RankTask> tasks;  // by rank
  std::vector<Overlap> overlaps;
};

// Into how many parts a stream is cut.
struct Spread {
  PartitionId partitions = 1;
  std::uint64_t min_part_bytes = 1;
};

// `offers` are by rank. The same offers give the same plan. Throws kInvalidArgument, which names the key, for
// a gap and for ranks that disagree.
VersionPlan merge_offers(const std::vector<Outline>& offers, Spread spread);

// The parts of a rank's stream. `piece(key)` gives that key's tensor, and the dtype that it is stored in.
std::vector<Payload> cut_into_parts(const RankTask& task,
                                    const std::function<std::pair<Tensor, DType>(std::uint32_t)>& piece);

// Of a host tensor's elements, as `dtype`.
std::uint64_t checksum_of(const Tensor& tensor, DType dtype);

}  // namespace tensorhold
