// What a published version has, and where its bytes are.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "protocol/versions/box.h"
#include "protocol/wire_value.h"
#include "transport/payload/payload.h"

namespace tensorhold {

// Note [Versions]
// Each rank of a publisher lays its pieces end to end, as a payload does, and cuts that stream into parts.
// The parts go to the partitions in turn, which keep them as plain bytes. Only the outline, itself a part at
// the name's home, says what they mean. So a reader works out which bytes it wants, and an owner never sees a
// key.
//
//   1. Offer    Each rank tells the home what it has. With all the offers, the home makes the outline, and
//   tells
//               each rank what to send. It then keeps a draft, for as long as every rank holds its reply.
//   2. Stage    The ranks send their parts.
//   3. Publish  Each rank says that it has. After the last, one entry at the home makes the version current.
//
// Parts never change. A partition frees them when the home says that it has no such version and no such
// draft.

inline constexpr std::int64_t kMaxVersion = std::int64_t{1} << 62;
inline constexpr std::size_t kMaxPublishedKeys = std::size_t{1} << 21;
inline constexpr std::uint32_t kMaxRanks = 16'384;
inline constexpr std::uint32_t kMaxKept = 1024;

// A rank in the upper half, and a place in its stream in the lower.
using PartId = std::uint64_t;

inline constexpr std::uint64_t kRankOfTheHome = 0xFFFF'FFFF;  // whose parts all lie there
inline constexpr PartId kOutlinePart = ~PartId{0};

PartitionId partition_of_part(PartId part, PartitionId home, PartitionId partitions);

// As the name of a stored tensor, and back. The second throws kInvalidArgument.
std::string name_of_part(PartId part);
PartId part_named(std::string_view name);

// Also a rank's offer, which has one piece for each key and no streams.
struct Outline {
  struct Piece {
    bool operator==(const Piece&) const = default;

    Box box;
    std::uint32_t stream = 0;
    std::uint64_t at = 0;  // in bytes of the stream
  };
  struct Key {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape shape;
    std::vector<Piece> pieces;
    std::optional<std::uint32_t> tied_to;  // an earlier key with the very same bytes
  };
  struct Stream {
    std::uint64_t parts() const { return (bytes + part_bytes - 1) / part_bytes; }
    PartId part(std::uint64_t place) const { return std::uint64_t{rank} << 32 | place; }

    std::uint32_t rank = 0;
    std::uint64_t bytes = 0;
    std::uint64_t part_bytes = Payload::kAlignment;  // of all but the last
  };

  std::uint64_t bytes() const;                                                     // of all streams
  std::vector<PartitionId> partitions(PartitionId home, PartitionId count) const;  // sorted, with the home

  std::vector<Key> keys;
  std::vector<Stream> streams;
  std::vector<std::pair<std::string, std::string>> extras;  // the entries that are no tensors, flattened
  std::string meta;                                         // flattened, or "" for none
};

// What the home asks of one rank. It knows a key by its place in that rank's offer.
struct RankTask {
  struct Proof {
    std::uint32_t key = 0;
    Box box;  // within the rank's piece
  };

  Outline::Stream stream;
  std::vector<std::uint32_t> sends;  // in the order of the stream
  std::vector<Proof> proofs;         // of which it sends checksums, since another rank has those elements too
};

// As frozen bytes, and back. Reading throws kInvalidArgument for what does not add up.
Tensor to_bytes(const Outline& outline);
Tensor to_bytes(const RankTask& task);
Outline read_outline(const Tensor& bytes, std::size_t most_keys = kMaxPublishedKeys);
Outline read_offer(const Tensor& bytes);
RankTask read_rank_task(const Tensor& bytes);

// A packed value as one string, and back.
std::string flatten(const WireValue& nodes, const Payload& payload);
std::pair<WireValue, std::shared_ptr<Storage>> unflatten(const std::string& flat);

// All of a payload that has arrived, which may be null.
Tensor bytes_in(std::shared_ptr<Storage> payload);

}  // namespace tensorhold
