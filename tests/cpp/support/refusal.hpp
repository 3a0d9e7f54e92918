#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>

#include "core/error.hpp"

namespace recurra::test {

// Whether `work` throws an error of this kind whose message contains `words`.
inline testing::AssertionResult refuses(const std::function<void()>& work, std::string_view words,
                                        ErrorKind kind = ErrorKind::invalid_argument) {
  try {
    work();
  } catch (const Error& error) {
    const bool named = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(named && error.kind() == kind)
           << text("error of kind ", static_cast<int>(error.kind()), ": ", error.what());
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace recurra::test
