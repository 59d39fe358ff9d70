// Keeps the code of kernels, in memory and on disk, by their text.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tune/device.h"
#include "tune/disk_cache.h"

namespace fusee::tune {

/// As Device::generate.
using Generator = std::function<Code(const Kernel&)>;

/// Generates each kernel's code once.
class CodeCache {
 public:
  explicit CodeCache(Generator generator, DiskCache disk = {})
      : generator_(std::move(generator)), disk_(std::move(disk)) {}

  /// Returns each kernel's code, and generates what is missing in parallel. Rethrows the generator's exceptions. The
  /// results stay valid until keep_only(). `names` label the trace spans, which otherwise show the kernel's family.
  std::vector<const Code*> get(std::span<const Kernel> kernels, Threads threads,
                               std::span<const std::string> names = {});
  /// Drops the code of all other kernels, and saves the rest to disk. So the losers of a race are never written.
  void keep_only(std::span<const Kernel> kernels);

  /// How long get() is expected to take, going by the kernels so far.
  double seconds_for(std::span<const Kernel> kernels, int threads) const;
  double seconds_for(size_t new_kernels, int threads) const;

 private:
  bool load(const std::string& text);
  void add(const std::string& text, Code code);

  Generator generator_;
  DiskCache disk_;
  std::unordered_set<std::string> unsaved_;
  std::unordered_map<std::string, Code> codes_;
  int generated_ = 0;
  double seconds_ = 0;
};

}  // namespace fusee::tune
