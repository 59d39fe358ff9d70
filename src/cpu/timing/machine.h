// The host's CPU, its caches and its floating-point mode, as far as timing depends on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace fusee::cpu {

/// What measurement needs to know of the CPU that it runs on.
struct Machine {
  /// Such as "AMD EPYC 7763 64-Core Processor (25.1)". Virtual machines often give several generations one name, so
  /// the family and the model's number follow it.
  std::string cpu;
  int64_t core_cache_bytes = 0;  ///< The second level.
  int64_t last_cache_bytes = 0;

  static const Machine& host();
};

/// Evicts lines from every cache, without changing their values.
void evict_lines(const std::byte* first, int64_t lines);

/// While this object lives, the thread reads and writes denormals as zeros. Some CPUs are a hundred times slower on
/// denormals.
class NoDenormals {
 public:
  NoDenormals();
  ~NoDenormals();
  NoDenormals(const NoDenormals&) = delete;
  NoDenormals& operator=(const NoDenormals&) = delete;

 private:
  uint64_t saved_ = 0;
};

}  // namespace fusee::cpu
