// The option `dump`, which shows every stage of a compile as a file.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "support/error.h"

namespace fusee {

/// A dump file cannot be written. This does not mean that the graph cannot be compiled.
class DumpError : public Error {
 public:
  using Error::Error;
};

/// Writes a compile's files, numbered in the order of its stages. With no folder it does nothing.
class Dump {
 public:
  explicit Dump(const std::string& folder);

  bool enabled() const { return !folder_.empty(); }
  /// The next stage's file, such as "03_simplify.fir".
  void stage(std::string_view name, const std::function<std::string()>& text);
  /// A file in the folder "kernels". Safe to call from several threads.
  void kernel(std::string_view name, std::string_view text) const;

 private:
  std::filesystem::path folder_;
  int stages_ = 0;
};

}  // namespace fusee
