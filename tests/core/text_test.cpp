#include "core/text.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/errors.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

TEST(Text, TellsUtf8FromItsLookAlikes) {
  EXPECT_TRUE(is_utf8("größe 重み \xF0\x9F\x98\x80"));
  for (const char* broken : {"\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80", "\xFF"}) {
    EXPECT_FALSE(is_utf8(broken)) << printable(broken);
  }
}

TEST(Text, StaysTextOnATerminalAndInJson) {
  const std::string hostile = "é\"\\\n\x1b[2J\xC2\x9B\xFF";
  EXPECT_EQ(printable(hostile), "é\"\\\\n\\x1b[2J\\u009b\\xff");
  EXPECT_EQ(json_quoted(hostile), R"("é\"\\\u000a\u001b[2J\u009b\ufffd")");
}

TEST(Text, NamesAreCheckedWithTheirRole) {
  check_name("a key", std::string(kMaxNameBytes, 'x'));
  EXPECT_TRUE(fails_with([] { check_name("a key", ""); }, Code::kInvalidArgument, "a key must not be empty"));
  EXPECT_TRUE(
      fails_with([] { check_name("a key", std::string(1025, 'x')); }, Code::kInvalidArgument, "1024"));
  EXPECT_TRUE(fails_with([] { check_name("a key", "\xFF"); }, Code::kInvalidArgument, "UTF-8"));
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  const std::vector<std::string> flags = {"listen", "members", "name", "lr"};
  EXPECT_EQ(did_you_mean("lsiten", flags), "; did you mean 'listen'?");
  EXPECT_EQ(did_you_mean("Member", flags), "; did you mean 'members'?");
  EXPECT_EQ(did_you_mean("threads", flags), "");
  EXPECT_EQ(did_you_mean("w", flags), "");
}

TEST(Text, SplitsListsAsPeopleTypeThem) {
  EXPECT_EQ(split_commas(" a ,b,\r\n c,, "), (std::vector<std::string>{"a", "b", "c"}));
}

TEST(Units, ReadsDurations) {
  EXPECT_EQ(parse_duration("250ms"), 250ms);
  EXPECT_EQ(parse_duration("1.5"), 1500ms);
  EXPECT_EQ(parse_duration("1h 30m"), 90min);
  for (const char* bad : {"", "m", "-1s", "1,5s", "10 minutes", "1h30", "nan"}) {
    EXPECT_TRUE(fails_with([&] { parse_duration(bad); }, Code::kInvalidArgument, "not a duration")) << bad;
  }
  EXPECT_EQ(from_seconds(INFINITY), kForever);
  EXPECT_TRUE(fails_with([] { from_seconds(NAN); }, Code::kInvalidArgument));
}

TEST(Units, WritesForPeople) {
  EXPECT_EQ(human_duration(250ms), "250ms");
  EXPECT_EQ(human_duration(999'900us), "1s");
  EXPECT_EQ(human_duration(192s), "3m12s");
  EXPECT_EQ(human_bytes(1023), "1023 B");
  EXPECT_EQ(human_bytes((1 << 20) - 1), "1.0 MiB");
}

TEST(Units, DeadlinesSaturate) {
  const Time now = Time::clock::now();
  EXPECT_EQ(after(now, kForever), kNever);
  EXPECT_EQ(until(kNever, now), kForever);
  EXPECT_EQ(until(now - 1s, now), Duration::zero());
}

}  // namespace
}  // namespace tensorhold
