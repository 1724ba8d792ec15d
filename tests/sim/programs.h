// Random programs for the simulator. Each runs one seed, and throws a Violation if a promise is broken.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensorhold::sim {

// How much of a run did the interesting thing, so that a test can tell a quiet sweep from an empty one.
struct Coverage {
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t fingerprint = 0;  // of the whole run, so that a replay can be compared with it
};

// Creates, shares, nests, fetches and drops references.
Coverage run_references(std::uint64_t seed);

// Races to create parameter sets, and pushes to them.
Coverage run_pushes(std::uint64_t seed);

// Trains in rounds, pushes to a table, and publishes and reads versions.
Coverage run_training(std::uint64_t seed);

// Trains while owners stop and start again, which must fail nothing and lose nothing.
Coverage run_clean_restarts(std::uint64_t seed);

// The same while owners are killed, or with a synced journal lose their power. Every cut must be of one
// moment.
Coverage run_kills(std::uint64_t seed);
Coverage run_synced_power_cuts(std::uint64_t seed);

// Cuts the power of owners whose journals are not synced. What is lost must be told, and a set go back whole.
Coverage run_losses(std::uint64_t seed);

// Such a loss amid a cut, and kills while the set goes back. No client looks until more cuts have been made,
// which must leave the set one to go back to.
Coverage run_unwatched_losses(std::uint64_t seed);

// Trains while an owner's power is cut, at any step of its checkpoints.
Coverage run_power_cuts(std::uint64_t seed);

// Has a round close, or rows expire, by time alone while a checkpoint of many pages is written.
Coverage run_timers(std::uint64_t seed);

// Trains, configures, evicts, restores and drops, with any optimizer, and compares the owner with its twin.
Coverage run_twins(std::uint64_t seed);

// Counts on a replicated cluster whose owners die, pause, stop, join and drain, and whose store and network
// fail. At most one copy is lost at a time, so nothing may show.
Coverage run_failovers(std::uint64_t seed);

// Takes all copies of a partition at once, with or without their power and disks. Every loss must be told.
Coverage run_lost_chains(std::uint64_t seed);

// Cuts the power of several owners, also after a failover and after copies were made anew. A set
// that spans partitions must come back whole, from the last cut across them at worst.
Coverage run_blackouts(std::uint64_t seed);

struct Sweep {
  Coverage coverage;
  std::optional<std::string> violation;  // the first, with the command that replays it
};

Sweep sweep(Coverage (*program)(std::uint64_t), std::uint64_t first_seed, std::uint64_t seeds);

}  // namespace tensorhold::sim
