// What most unit tests need: GoogleTest, and a way to look at an error's message and exit code together.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "dlrun/base/error.hpp"

namespace dlrun {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Not;
using testing::Pair;
using testing::StartsWith;

// "exit 2: message", or "no error".
template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return fmt::format("exit {}: {}", error.exit_code(), error.what());
  }
  return "no error";
}

}  // namespace dlrun
