#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "runtime/executor.h"
#include "shape/integer.h"

namespace fusee {
namespace {

/// Lowers `cpus` to a quota of run time for each period. No quota reads as "max" or -1.
void apply_quota(int64_t& cpus, std::istream& quota_text, std::istream& period_text) {
  int64_t quota = 0;
  int64_t period = 0;
  if (quota_text >> quota && period_text >> period && quota > 0 && period > 0) {
    cpus = std::min(cpus, ceil_quotient(quota, period));
  }
}

/// This process's folder in the version 2 hierarchy, as "/a/b"; empty for its root.
std::string cgroup_path() {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) return line.substr(3);
  }
  return "";
}

}  // namespace

int available_cpus() {
  cpu_set_t allowed;
  int64_t cpus =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  for (std::string path = cgroup_path();; path.resize(path.rfind('/'))) {
    std::ifstream limit("/sys/fs/cgroup" + path + "/cpu.max");
    apply_quota(cpus, limit, limit);
    if (path.empty()) break;
  }
  std::ifstream version1_quota("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream version1_period("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  apply_quota(cpus, version1_quota, version1_period);
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

}  // namespace fusee
