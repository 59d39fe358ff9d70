#pragma once

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <optional>

// The limits behind available_cpus().
namespace fusee {

/// With OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime pins the thread that loads it to the first of its places, and
/// new threads inherit that. For a thread that is pinned so, these are the CPUs of all the places.
std::optional<cpu_set_t> cpus_of_openmp_places();

/// The lowest quota of this process's cgroup and of those above it, in either version, rounded up to whole CPUs.
/// `root` is the folder that holds proc/ and the mounts.
std::optional<int64_t> cgroup_cpu_quota(const std::filesystem::path& root = "/");

}  // namespace fusee
