// Reading the limits of control groups, from folders that are laid out as Linux's are.
#include "core/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <fstream>
#include <map>

namespace taper::detail {
namespace {

// `files` are below /sys/fs/cgroup.
int quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "cgroups" + std::to_string(getpid());
  const auto write = [](const std::filesystem::path& path, const std::string& contents) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) write(root / "sys/fs/cgroup" / name, contents);
  const int quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsTheLeastOfAGroupAndItsAncestorsRoundedUp) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "1000 100000"}}), 1);
  EXPECT_EQ(quota_with("0::/a/b:c", {{"a/cpu.max", "max 100000"}, {"a/b:c/cpu.max", "8 2"}}), 4);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/cpu.max", "6 2"}, {"a/b/cpu.max", "8 2"}}), 3);
}

TEST(CpuQuota, ReadsVersion1WhereAContainerSeesOnlyItsOwnGroup) {
  EXPECT_EQ(quota_with("5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/",
                       {{"cpu/cpu.cfs_quota_us", "300000"},
                        {"cpu/cpu.cfs_period_us", "100000"},
                        {"cpu/other/cpu.cfs_quota_us", "100000"},
                        {"cpu/other/cpu.cfs_period_us", "100000"}}),
            3);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_with("", {}), INT_MAX);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), INT_MAX);
  EXPECT_EQ(quota_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "9"}}),
            INT_MAX);
}

}  // namespace
}  // namespace taper::detail
