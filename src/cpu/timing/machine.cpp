#include "cpu/timing/machine.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "cpu/layout.h"
#include "support/error.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace fusee::cpu {
namespace {

/// The fields of the first processor. Reading them all takes long on a large machine.
std::map<std::string, std::string> read_cpuinfo() {
  std::map<std::string, std::string> fields;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos || colon == 0) continue;
    fields[line.substr(0, line.find_last_not_of(" \t", colon - 1) + 1)] = line.substr(colon + 2);
  }
  return fields;
}

std::string cpu_name() {
  std::map<std::string, std::string> fields = read_cpuinfo();
  if (fields.contains("CPU part")) return fmt::format("Arm {} part {}", fields["CPU implementer"], fields["CPU part"]);
  if (!fields.contains("model name")) return "unknown";
  return fmt::format("{} ({}.{})", fields["model name"], fields["cpu family"], fields["model"]);
}

Machine describe_host() {
  constexpr int kMostCaches = 8;
  Machine machine{.cpu = cpu_name(), .core_cache_bytes = int64_t{512} << 10};
  for (int index = 0; index < kMostCaches; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    int level = 0;
    int64_t kibibytes = 0;
    if (!(std::ifstream(folder + "level") >> level) || !(std::ifstream(folder + "size") >> kibibytes)) break;
    if (level == 2 && kibibytes > 0) machine.core_cache_bytes = kibibytes << 10;
    if (level >= 2) machine.last_cache_bytes = std::max(machine.last_cache_bytes, kibibytes << 10);
  }
  if (machine.last_cache_bytes == 0) machine.last_cache_bytes = int64_t{16} << 20;
  return machine;
}

#if defined(__x86_64__)
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
constexpr uint64_t kFlushToZero = 0x8040;

bool has_unordered_flush() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (b & bit_CLFLUSHOPT) != 0;
}
#else
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
constexpr uint64_t kFlushToZero = 1 << 24;
#endif

}  // namespace

const Machine& Machine::host() {
  static const Machine kHost = describe_host();
  return kHost;
}

void evict_lines(const std::byte* first, int64_t lines) {
#if defined(__x86_64__)
  static const bool kUnordered = has_unordered_flush();
  for (int64_t line = 0; line < lines; ++line) {
    if (kUnordered) {
      asm volatile("clflushopt %0" : : "m"(first[line * kLineBytes]));
    } else {
      asm volatile("clflush %0" : : "m"(first[line * kLineBytes]));
    }
  }
  asm volatile("mfence" : : : "memory");
#else
  for (int64_t line = 0; line < lines; ++line) asm volatile("dc civac, %0" : : "r"(first + line * kLineBytes));
  asm volatile("dsb ish" : : : "memory");
#endif
}

NoDenormals::NoDenormals() : saved_(float_mode()) { set_float_mode(saved_ | kFlushToZero); }
NoDenormals::~NoDenormals() { set_float_mode(saved_); }

}  // namespace fusee::cpu
