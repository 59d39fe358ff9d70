#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>

#include "graph/graph.h"
#include "support/error.h"

namespace fusee::test {

/// From .fir text (docs/reference/fir.md) without its header. Line numbers in errors are those of `text`.
Module module_of(std::string_view text);
/// The entry point of module_of(text).
Graph graph_of(std::string_view text);

/// For EXPECT_THAT(function, throws("cause")): calling it throws an E whose message holds `cause`.
template <class E = Error>
auto throws(const std::string& cause) {
  return ::testing::ThrowsMessage<E>(::testing::HasSubstr(cause));
}

}  // namespace fusee::test
