// Deterministic 64-bit hashes, for cache keys, checksums and canonical orders.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusee {

/// Mixes `value` into `seed`. The result is the same in every process, so it can serve as a sort key.
constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ (seed >> 29)) * 0x9e3779b97f4a7c15 + value + 1;
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93;
  return mixed ^ (mixed >> 32);
}

/// The XXH3 hash, which is the same in every process and on every machine.
uint64_t hash_text(std::string_view text);

}  // namespace fusee
