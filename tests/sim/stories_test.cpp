#include "sim/stories.h"

#include <gtest/gtest.h>

#include <string>

namespace tensorhold::sim {
namespace {

class Race : public testing::TestWithParam<Stories::value_type> {};

TEST_P(Race, EndsWell) { EXPECT_NO_THROW(GetParam().second()); }

const auto kName = [](const auto& story) { return std::string(story.param.first); };
INSTANTIATE_TEST_SUITE_P(Journal, Race, testing::ValuesIn(journal_stories()), kName);
INSTANTIATE_TEST_SUITE_P(Publishing, Race, testing::ValuesIn(publishing_stories()), kName);
INSTANTIATE_TEST_SUITE_P(Replicas, Race, testing::ValuesIn(replica_stories()), kName);

}  // namespace
}  // namespace tensorhold::sim
