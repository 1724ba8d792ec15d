#include "sim/journal_stories.h"

#include <gtest/gtest.h>

#include <string>

namespace tensorhold::sim {
namespace {

class JournalStory : public testing::TestWithParam<std::pair<const std::string_view, void (*)()>> {};

TEST_P(JournalStory, EndsWell) { EXPECT_NO_THROW(GetParam().second()); }

INSTANTIATE_TEST_SUITE_P(, JournalStory, testing::ValuesIn(journal_stories()),
                         [](const auto& story) { return std::string(story.param.first); });

}  // namespace
}  // namespace tensorhold::sim
