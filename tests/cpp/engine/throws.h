// Checking both the type of an error and what it says.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

namespace demitasse::engine_tests {

/// Whether `action` throws an `Expected` whose message holds `words`.
template <typename Expected>
testing::AssertionResult throws(std::string_view words, const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    const bool found = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(found) << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace demitasse::engine_tests
