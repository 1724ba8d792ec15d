#include "protocol/reports/reports.h"

#include <gmock/gmock.h>

namespace tensorhold::report {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsSupersetOf;
using testing::Not;

template <class T>
std::vector<std::string> keys_in(const T& record) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : to_dict(record)) keys.push_back(key);
  return keys;
}

// A list of fields that omits a member is refused, wherever that member stands.
static_assert(detail::MadeOf<Worker, std::string, std::int64_t, bool>);
static_assert(!detail::MadeOf<Worker, std::string, std::int64_t>);
static_assert(!detail::MadeOf<Worker, std::string, bool>);
static_assert(!detail::MadeOf<Worker, std::int64_t, bool>);

TEST(ReportFields, RowsHaveTheDocumentedKeys) {
  EXPECT_THAT(keys_in(Lease()),
              ElementsAre("lease", "holder", "host", "pid", "link", "ttl_seconds", "time_left_seconds",
                          "age_seconds", "forks", "bytes", "is_asker"));
  EXPECT_THAT(keys_in(Checkpoint()), ElementsAre("partition", "number", "id", "tag", "cause", "time", "names",
                                                 "not_finite", "objects", "bytes", "damage"));
  EXPECT_THAT(keys_in(ReclaimedForks()),
              ElementsAre("holder", "site", "reason", "forks", "bytes", "age_seconds"));
  EXPECT_THAT(keys_in(DebugCounts()), IsSupersetOf({"num_forks", "agent.thread_pool_size"}));
  EXPECT_THAT(keys_in(Status()), IsSupersetOf({"requests", "errors", "request_seconds", "received_bytes",
                                               "sent_bytes", "cpu_seconds"}));
  EXPECT_EQ(key_of(&Status::cluster_id), "cluster_id");
}

TEST(ReportFields, AnEmptyOptionalIsNoneUnlessTheStructIsSparse) {
  EXPECT_TRUE(to_value(ForkPage()).at("next").is_none());
  EXPECT_THAT(keys_in(ObjectDetails()), Not(Contains("settings")));
}

TEST(ReportFields, PackedNumbersTravelAsATensorOfTheirType) {
  const Value page = to_value(ForkPage{.origin = {{1, ~std::uint64_t{0}}}});
  EXPECT_EQ(page.at("origin").as<Tensor>().dtype(), DType::kUInt64);
  EXPECT_THAT(from_value<ForkPage>(page).origin, ElementsAre(1, ~std::uint64_t{0}));
  EXPECT_THROW(from_value<Packed<double>>(page.at("origin")), Error);
}

TEST(ReportFields, InlinedStructsComeBackOnlyIfTheyWereThere) {
  const ObjectDetails details{.settings = Settings{{"lr", 0.5}}, .table = TableDetails{.dim = 8}};
  const Value shard = to_value(
      ObjectRow{.generation = ~std::uint64_t{0}, .part = ObjectPart{.bytes = 64, .details = details}});
  EXPECT_EQ(shard.at("bytes").as<std::int64_t>(), 64);
  EXPECT_EQ(shard.at("details").at("dim").as<std::int64_t>(), 8);

  const auto row = from_value<ObjectRow>(shard);
  EXPECT_EQ(row.generation, ~std::uint64_t{0});
  EXPECT_EQ(row.part.value().details.value().table.value().dim, 8);
  EXPECT_EQ(row.part.value().details.value().settings, details.settings);
  EXPECT_FALSE(from_value<ObjectRow>(to_value(ObjectRow{.state = "creating"})).part);
}

TEST(ReportFields, AMissingOrMistypedFieldThrowsAndAnUnknownKeyIsIgnored) {
  EXPECT_EQ(from_value<ObjectPageQuery>(Dict{{"from", "a"}, {"colour", 1}}).from, "a");
  EXPECT_THROW(from_value<ObjectPageQuery>(Dict{{"prefix", "a"}}), Error);
  EXPECT_THROW(from_value<ObjectPageQuery>(Dict{{"from", 1}}), Error);
}

}  // namespace
}  // namespace tensorhold::report
