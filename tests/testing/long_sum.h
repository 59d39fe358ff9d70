#pragma once

#include <fmt/core.h>

#include "testing/graphs.h"

namespace fusee::test {

/// A graph with a sum of so many symbols as a length, a stride and a value. Each symbol's hint is 0, 1 or 2.
inline Module long_sum_module(int symbols) {
  std::string text;
  std::string sum = "1";
  for (int i = 0; i < symbols; ++i) {
    text += fmt::format("symbol s{} = {}\n", i, i % 3);
    sum += fmt::format(" + {}*s{}", 1 + i % 2, i);
  }
  return module_of(text + fmt::format(R"(x = parameter i64[3, {0}]
      t = view x shape=[{0}, 3] strides=[1, {0}]
      i = iota size=3 start={0} - 5*s1*s2 step=floordiv({0}, 2)
      wide = view i shape=[{0}, 3] strides=[0, 1]
      y = add t, wide; z = reduce x kind=sum axes=[1]; output y, z)",
                                      sum));
}

}  // namespace fusee::test
