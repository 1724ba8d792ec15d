// $TENSORHOLD_SIM_SEEDS sets how many seeds are run. $TENSORHOLD_SIM_SEED is the first, and by itself replays
// one.
#include <gtest/gtest.h>

#include <cstdlib>

#include "sim/programs.h"

namespace tensorhold::sim {
namespace {

std::optional<std::uint64_t> variable(const char* name) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && *text != '\0' ? std::optional(std::stoull(text)) : std::nullopt;
}

// A seed of `cost` takes about as long as that many ordinary ones.
void expect_no_violation(Coverage (*program)(std::uint64_t), std::uint64_t cost = 1, bool fails = true) {
  const std::optional<std::uint64_t> first = variable("TENSORHOLD_SIM_SEED");
  const std::uint64_t seeds =
      variable("TENSORHOLD_SIM_SEEDS").value_or(first ? cost : TENSORHOLD_DEFAULT_SEEDS) / cost;
  const Sweep result = sweep(program, first.value_or(1), seeds);
  ASSERT_EQ(result.violation, std::nullopt);
  if (seeds < 100) return;
  EXPECT_GT(result.coverage.succeeded, 20 * seeds) << "the faults leave too little that works";
  EXPECT_EQ(result.coverage.failed > seeds, fails) << "the faults hardly hurt";
}

TEST(Seeds, ReferencesKeepTheirPromises) { expect_no_violation(run_references); }

TEST(Seeds, PushesAreAppliedOnceAndInOrder) { expect_no_violation(run_pushes); }

TEST(Seeds, RoundsTablesAndVersionsAddUp) { expect_no_violation(run_training); }

TEST(Seeds, CleanRestartsAreInvisible) { expect_no_violation(run_clean_restarts, 5, false); }

TEST(Seeds, KillsAreInvisible) { expect_no_violation(run_kills, 5, false); }

TEST(Seeds, PowerCutsAreInvisibleWithASyncedJournal) { expect_no_violation(run_synced_power_cuts, 5, false); }

TEST(Seeds, EveryLossIsToldAndLeavesOneVersion) { expect_no_violation(run_losses, 5); }

TEST(Seeds, LaterCutsLeaveASetItsWayBack) { expect_no_violation(run_unwatched_losses, 5); }

TEST(Seeds, EachPowerCutLeavesAWholeCheckpoint) { expect_no_violation(run_power_cuts, 5); }

TEST(Seeds, NoTimerChangesWhatIsBeingSaved) { expect_no_violation(run_timers, 5, false); }

TEST(Seeds, ATwinThatIsFedTheEntriesHasTheSameBits) { expect_no_violation(run_twins, 5); }

// A seed takes over ten times as long as the others, which a sanitizer cannot afford.
TEST(Seeds, FailoversAreInvisible) {
  expect_no_violation(run_failovers, TENSORHOLD_DEFAULT_SEEDS < 2000 ? 20 : 1, false);
}

TEST(Seeds, EveryLostChainIsTold) { expect_no_violation(run_lost_chains, 5); }

TEST(Seeds, ABlackoutLeavesTheLastCut) { expect_no_violation(run_blackouts, 10); }

TEST(Seeds, ASeedReplaysExactly) {
  for (const auto program :
       {run_references, run_pushes, run_training, run_clean_restarts, run_kills, run_synced_power_cuts,
        run_losses, run_unwatched_losses, run_power_cuts, run_failovers, run_lost_chains, run_blackouts}) {
    for (std::uint64_t seed = 1; seed <= TENSORHOLD_DEFAULT_SEEDS / 100; ++seed) {
      EXPECT_EQ(program(seed).fingerprint, program(seed).fingerprint) << "seed " << seed;
    }
    EXPECT_NE(program(1).fingerprint, program(2).fingerprint);
  }
}

}  // namespace
}  // namespace tensorhold::sim
