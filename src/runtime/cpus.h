// The limits on this process's CPUs, from OpenMP and from cgroups, that available_cpus() takes into account.
#pragma once

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace fusee {

/// With OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime pins the thread that loads it to its first place, and new
/// threads inherit that affinity. If this thread is pinned in that way, returns the CPUs of all the places.
std::optional<cpu_set_t> cpus_of_openmp_places();

/// The lowest CPU quota of this process's cgroup and its ancestors, in cgroup v1 or v2, rounded up to whole CPUs.
/// `root` is the folder that holds proc/ and the mounts.
std::optional<int64_t> cgroup_cpu_quota(const std::filesystem::path& root = "/");

}  // namespace fusee
