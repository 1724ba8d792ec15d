#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "services/membership/placement.h"
#include "services/membership/watch.h"
#include "support/errors.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

Layout layout_of(std::size_t partitions, std::size_t copies, const std::vector<std::string>& hosts) {
  Layout layout{.cluster = 1, .version = 1, .copies = copies, .min_copies = 1};
  for (const std::string& host : hosts) {
    const std::string number = std::to_string(layout.owners.size() + 1);
    layout.owners.push_back({"ps-" + number, "a:" + number, host, 7});
  }
  layout.chains.resize(partitions, {.copies = {{0, 5}}});
  layout.seats.resize(partitions, "seat");
  return layout;
}

// Places the copies on the first so many owners, and has them arrive. Gives how many have moved.
int settle_on(Layout& layout, std::size_t owners) {
  std::vector<MemberIndex> usable(owners);
  std::iota(usable.begin(), usable.end(), 0);
  place(layout, usable);
  Layout again = layout;
  place(again, usable);
  EXPECT_EQ(again, layout);
  int moved = 0;
  for (Chain& chain : layout.chains) {
    std::vector<Listing> listed;
    for (const MemberIndex owner : chain.wanted) {
      moved += chain.find(owner) == nullptr ? 1 : 0;
      listed.push_back({owner, 5});
    }
    chain.relist(listed);
  }
  return moved;
}

TEST(Placement, ANewOwnerGetsItsShareAndNothingElseMoves) {
  for (const std::size_t copies : {1, 2, 3}) {
    Layout layout = layout_of(60, copies, {"a", "b", "c", "d", "e", "f"});
    settle_on(layout, 3);
    for (std::size_t owners = 4; owners <= 6; ++owners) {
      EXPECT_EQ(settle_on(layout, owners), 60 * copies / owners);
      std::map<MemberIndex, std::size_t> held;
      std::map<MemberIndex, std::size_t> heads;
      for (const Chain& chain : layout.chains) {
        EXPECT_EQ(std::set(chain.wanted.begin(), chain.wanted.end()).size(), copies);
        for (const MemberIndex owner : chain.wanted) ++held[owner];
        ++heads[chain.wanted.front()];
      }
      for (MemberIndex owner = 0; owner < owners; ++owner) {
        EXPECT_EQ(held[owner], 60 * copies / owners);
        EXPECT_EQ(heads[owner], 60 / owners);
      }
    }
  }
}

TEST(Placement, OnlyTheCopiesOfAnOwnerThatGoesMove) {
  Layout layout = layout_of(12, 2, {"a", "b", "c", "d"});
  settle_on(layout, 4);
  EXPECT_EQ(settle_on(layout, 3), 6);
}

TEST(Placement, CopiesLeaveAHostThatHasTwoEvenIfTheLoadSuffers) {
  Layout layout = layout_of(12, 2, {"a", "a", "a", "b"});
  settle_on(layout, 3);
  settle_on(layout, 4);
  for (const Chain& chain : layout.chains) EXPECT_TRUE(chain.wants(3));
}

TEST(Layout, ReadsWhatItWritesAndRefusesWhatDoesNotAddUp) {
  Layout layout = layout_of(2, 2, {"a", "b"});
  layout.chains[1] = {9,    8,   {{1, ~std::uint64_t{0}, Listing::State::kDoubtful, 77}}, {{0, 3}}, {1, 0},
                      true, true};
  EXPECT_EQ(parse_layout(to_json(layout)), layout);
  layout.chains[0].wanted = {2};
  EXPECT_THROW(parse_layout(to_json(layout)), Error);
  EXPECT_THROW(parse_layout("[]"), Error);
}

TEST(Layout, NamesTheFormatOfALaterRelease) {
  EXPECT_TRUE(fails_with([] { parse_layout(R"({"format": 99})"); }, Code::kConflict, "it has format 99"));
}

class Watching : public testing::Test {
 protected:
  Watching() {
    watch.on_layout(layout_of(1, 2, {"a", "b", "c"}));
    pass(100ms, {1, 2});
  }

  void pass(Duration span, const std::vector<MemberIndex>& beating, bool hears = true) {
    for (const Time end = now + span; now < end; watch.on_tick(now += kHeartbeatPeriod)) {
      for (const MemberIndex peer : beating)
        watch.on_heartbeat({.from = peer, .incarnation = 7, .hears_you = hears});
    }
  }

  Time now;
  Watch watch{0, now};
};

TEST_F(Watching, APeerIsSuspectedAfter400Milliseconds) {
  pass(300ms, {2});
  EXPECT_FALSE(watch.suspects(1));
  pass(100ms, {2});
  EXPECT_TRUE(watch.suspects(1));
  EXPECT_FALSE(watch.suspects(2));
}

TEST_F(Watching, AStallOfTheWatcherDoesNotCount) {
  watch.on_tick(now += 1min);
  EXPECT_FALSE(watch.suspects(1));
}

TEST_F(Watching, AnOwnerThatNobodyHearsWaitsLonger) {
  pass(2s, {1, 2}, false);
  EXPECT_FALSE(watch.suspects(1));
  pass(500ms, {1, 2}, false);
  EXPECT_TRUE(watch.suspects(1));
}

}  // namespace
}  // namespace tensorhold
