// Assertions on tensorhold::Error.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "tensorhold/error.h"

namespace tensorhold {

// EXPECT_TRUE(fails_with([&] { ... }, Code::kNotFound, "part of the message"));
template <class F>
testing::AssertionResult fails_with(F action, Code code, std::string_view text = "") {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it threw " << name_of(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

}  // namespace tensorhold
