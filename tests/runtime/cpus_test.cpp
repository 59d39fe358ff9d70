#include "runtime/cpus.h"

#include <gtest/gtest.h>

#include <map>

#include "testing/scratch_folder.h"

namespace fusee::test {
namespace {

std::optional<int64_t> quota_with(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    write_file(root / name, text);
  }
  return cgroup_cpu_quota(root.path());
}

TEST(Cgroups, Version1HasTheLowestQuotaOfANestedGroupAndThoseAboveIt) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/jobs/7/step\n0::/\n"},
                        {"proc/self/mountinfo",
                         "38 36 0:34 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                         "37 36 0:33 / /cg/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"},
                        {"cg/cpu,cpuacct/jobs/cpu.cfs_quota_us", "800000\n"},
                        {"cg/cpu,cpuacct/jobs/cpu.cfs_period_us", "100000\n"},
                        {"cg/cpu,cpuacct/jobs/7/cpu.cfs_quota_us", "250000\n"},
                        {"cg/cpu,cpuacct/jobs/7/cpu.cfs_period_us", "100000\n"},
                        {"cg/cpu,cpuacct/jobs/7/step/cpu.cfs_quota_us", "-1\n"},
                        {"cg/cpu,cpuacct/jobs/7/step/cpu.cfs_period_us", "100000\n"}}),
            3);
}

TEST(Cgroups, AContainerMountsItsOwnGroupAsTheRoot) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "1:cpu:/docker/ab/inner\n"},
                        {"proc/self/mountinfo", "37 36 0:33 /docker/ab /cg/cpu ro - cgroup cgroup rw,cpu\n"},
                        {"cg/cpu/inner/cpu.cfs_quota_us", "200000\n"},
                        {"cg/cpu/inner/cpu.cfs_period_us", "100000\n"}}),
            2);
}

TEST(Cgroups, Version2MayBeMountedAnywhere) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "1:name=systemd:/\n0::/a:1/b\n"},
                        {"proc/self/mountinfo", "46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n"},
                        {"cg/unified/a:1/cpu.max", "400000 100000\n"},
                        {"cg/unified/a:1/b/cpu.max", "max 100000\n"}}),
            4);
  EXPECT_EQ(quota_with({}), std::nullopt);
}

}  // namespace
}  // namespace fusee::test
