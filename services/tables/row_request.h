// The work of one request on the rows of some tables.
#pragma once

#include <span>

#include "services/partition/partition.h"

namespace tensorhold {

// These are for whoever has the shards' turn, on any thread.

// Runs the request on all its tables or, throwing, on none. `shards` has one for each of its batches. Rows
// that are read go straight into `sink`, unless that is empty.
Answer run_row_request(Partition& partition, const IncomingRequest& incoming,
                       std::span<const ShardPtr> shards, PayloadReader payload, const Payload& sink);

// Commits `erase`, unless it is empty.
void erase_rows(Partition& partition, HostedShard& shard, const change::EraseRows& erase);

// Erases the rows that are expired, or beyond the shard's share of max_rows, in entries of a bounded size.
void sweep_rows(Partition& partition, HostedShard& shard, Time now, std::size_t most = ~std::size_t{0});

// A sweep of this many takes a few milliseconds.
inline constexpr std::size_t kRowsPerSweep = 16'384;

}  // namespace tensorhold
