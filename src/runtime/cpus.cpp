#include "runtime/cpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "runtime/executor.h"
#include "shape/integer.h"

namespace fusee {
namespace {

namespace fs = std::filesystem;

/// Python packages ship their own OpenMP runtimes, under names such as libgomp-a34b3233.so.1, whose symbols need not be
/// global.
std::set<std::string> loaded_openmp_libraries() {
  std::set<std::string> paths;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t slash = line.rfind('/');
    if (slash == std::string::npos) continue;
    const std::string_view name = std::string_view(line).substr(slash + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp"))
      paths.insert(line.substr(line.find('/')));
  }
  return paths;
}

/// Empty if the library binds no threads.
std::vector<cpu_set_t> places_of(void* library) {
  const auto place_count = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  const auto cpu_count = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  const auto list_cpus = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
  std::vector<cpu_set_t> places(place_count && cpu_count && list_cpus ? place_count() : 0);
  for (int place = 0; place < std::ssize(places); ++place) {
    std::vector<int> cpus(cpu_count(place));
    list_cpus(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &places[place]);
  }
  return places;
}

bool lists_cpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// This process's group, in the version 2 hierarchy or in that of version 1's controller `cpu`.
fs::path own_group(const fs::path& root, bool version_2) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// The folders of this process's cgroups and of their ancestors, as far as those are mounted.
std::vector<fs::path> cgroup_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // As "37 36 0:33 MOUNTED_GROUP FOLDER rw,relatime shared:9 - TYPE cgroup rw,cpu,cpuacct".
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(fields.back()))) continue;
    folders.push_back(root / fs::path(fields[4]).relative_path());
    for (const fs::path& part : own_group(root, type == "cgroup2").lexically_relative(fields[3])) {
      if (part == "..") break;  // The group is outside what this mount shows.
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

/// A cgroup's quota in CPUs: its allowed run time divided by its period. Without a quota the file holds "max" or -1.
std::optional<int64_t> quota_in(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  const bool read =
      std::ifstream(folder / "cpu.max") >> quota >> period ||
      (std::ifstream(folder / "cpu.cfs_quota_us") >> quota && std::ifstream(folder / "cpu.cfs_period_us") >> period);
  return read && quota > 0 && period > 0 ? std::optional(ceil_quotient(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<cpu_set_t> cpus_of_openmp_places() {
  cpu_set_t own;
  if (sched_getaffinity(0, sizeof(own), &own) != 0) return std::nullopt;
  for (const std::string& path : loaded_openmp_libraries()) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!library) continue;
    const std::vector<cpu_set_t> places = places_of(library);
    dlclose(library);
    // A library that was loaded by a pinned thread has that one place only.
    if (places.size() < 2 || !CPU_EQUAL(places.data(), &own)) continue;
    for (const cpu_set_t& place : places) CPU_OR(&own, &own, &place);
    return own;
  }
  return std::nullopt;
}

std::optional<int64_t> cgroup_cpu_quota(const fs::path& root) {
  std::optional<int64_t> lowest;
  for (const fs::path& folder : cgroup_folders(root)) {
    if (const std::optional<int64_t> quota = quota_in(folder)) lowest = std::min(*quota, lowest.value_or(*quota));
  }
  return lowest;
}

int available_cpus() {
  cpu_set_t allowed;
  int64_t cpus =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  if (const std::optional<cpu_set_t> places = cpus_of_openmp_places()) cpus = CPU_COUNT(&*places);
  return static_cast<int>(std::max<int64_t>(std::min(cpus, cgroup_cpu_quota().value_or(cpus)), 1));
}

}  // namespace fusee
