// The small pieces of the layer. The protocol as a whole is tested in the simulator.
#include <gtest/gtest.h>

#include "core/internals.h"
#include "protocol/cluster_map.h"
#include "rref/holder/ticket.h"
#include "rref/owner/call_sites.h"
#include "rref/owner/reclaim_log.h"
#include "support/errors.h"
#include "transport/session/unseen_errors.h"

namespace tensorhold {
namespace {

TEST(ClusterMap, FindsMembersByNameAndSaysWhatIsWrong) {
  const ClusterMap map(parse_members(" ps-10 = c:1, ps-2=b:1,\nps-0=tcp://a:1,"));
  EXPECT_EQ(map.members(), (std::vector<Member>{{"ps-0", "a:1"}, {"ps-2", "b:1"}, {"ps-10", "c:1"}}));
  EXPECT_EQ(map.index_of("ps-10"), 2);
  EXPECT_TRUE(fails_with([&] { map.index_of("ps-1"); }, Code::kNotFound, "'ps-0', 'ps-2', 'ps-10'"));
  EXPECT_TRUE(
      fails_with([] { parse_members("a=h:1,a=h:2"); }, Code::kInvalidArgument, "duplicate member name 'a'"));
  EXPECT_TRUE(
      fails_with([] { parse_members("a=h:1,b=h:1"); }, Code::kInvalidArgument, "duplicate member address"));
  EXPECT_TRUE(fails_with([] { parse_members("a b=h:1"); }, Code::kInvalidArgument, "illegal member name"));
  EXPECT_TRUE(fails_with([] { parse_members("h:1"); }, Code::kInvalidArgument, "has no name"));
}

TEST(ClusterMap, ItsIdFollowsTheMembersAndNotTheirOrder) {
  const auto id = [](const char* members) { return ClusterMap(parse_members(members)).id(); };
  EXPECT_EQ(id("a=h:1,b=h:2"), id("b=h:2,a=h:1"));
  EXPECT_NE(id("a=h:1,b=h:2"), id("a=h:2,b=h:1"));
}

// Clients and owners of different releases must agree on homes. The values are xxHash's published ones.
TEST(ClusterMap, HomesComeFromXxh64) {
  EXPECT_EQ(stable_hash(""), 0xEF46DB3751D8E999);
  EXPECT_EQ(stable_hash("abc"), 0x44BC2CF5AD770999);
  EXPECT_EQ(ClusterMap(parse_members("a=h:1,b=h:2,c=h:3,d=h:4,e=h:5")).partitions().home_of("abc"),
            0x999 % 5);
}

TEST(Ticket, SurvivesAFileButNoAlteration) {
  const std::string text = Ticket{1, 2, 3, 4}.to_string();
  const Ticket read = Ticket::parse("\xEF\xBB\xBF" + text + "\r\n");
  EXPECT_EQ(std::tuple(read.cluster, read.owner, read.incarnation, read.secret), std::tuple(1, 2, 3, 4));
  for (std::size_t i = 0; i < text.size(); ++i) {
    std::string altered = text;
    altered[i] = altered[i] == '7' ? '8' : '7';
    EXPECT_TRUE(fails_with([&] { Ticket::parse(altered); }, Code::kInvalidArgument, "ticket")) << altered;
    EXPECT_TRUE(fails_with([&] { Ticket::parse(text.substr(0, i)); }, Code::kInvalidArgument, "ticket")) << i;
  }
}

TEST(CallSites, OneCallSiteIsStoredOnceAndGoesWithItsLastFork) {
  CallSites labels;
  const CallSites::Id first = labels.acquire({"train.py", 7, ""});
  EXPECT_EQ(labels.acquire({"train.py", 7, ""}), first);
  EXPECT_NE(labels.acquire({"train.p", 7, "y"}), first);
  labels.release(first);
  EXPECT_EQ(labels.site(first), "train.py:7");
  labels.release(first);
  EXPECT_EQ(labels.size(), 1);
}

TEST(ReclaimLog, ForgetsTheQuietestGroupButNotItsCount) {
  ReclaimLog log;
  for (std::size_t i = 0; i <= ReclaimLog::kMaxGroups; ++i) {
    log.add({std::to_string(i), "a.py:1"}, {1, 8, Time(Duration(i))});
  }
  EXPECT_EQ(log.recent().size(), ReclaimLog::kMaxGroups);
  EXPECT_FALSE(log.recent().contains({"0", "a.py:1"}));
  EXPECT_EQ(log.totals()[0].forks, ReclaimLog::kMaxGroups + 1);
}

TEST(UnseenErrors, ErrorsThatWereSeenNeverCrowdOutOneThatWasNot) {
  const auto errors = std::make_shared<UnseenErrors>();
  const auto watched_failure = [&errors](const char* message) {
    Future<> future = failed_future(Error(Code::kNotFound, message));
    errors->watch(*state_of(future));
    return future;
  };
  for (std::size_t i = 0; i < 3 * UnseenErrors::kMaxKept; ++i) watched_failure("seen").error();
  watched_failure("first");
  watched_failure("second");
  EXPECT_STREQ(errors->take().errors.at(0).what(), "first");
  EXPECT_TRUE(errors->take().errors.empty());
}

}  // namespace
}  // namespace tensorhold
