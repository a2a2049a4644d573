#include "core/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>

namespace taper::detail {
namespace {

// A group may run for `quota` microseconds in each `period`. No limit is "max" or -1.
double quota_of(const std::string& group, bool is_version_2) {
  double quota = 0, period = 0;
  if (is_version_2) {
    std::ifstream(group + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

int cpu_quota(const std::string& root) {
  double cores = INT_MAX;
  // Each line is "number:controllers:path". Version 2 names no controllers.
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's limit holds. A container may have its own group at the top of the mount.
    path += '/';
    for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
      cores = std::min(cores, quota_of(mount + path.substr(0, end), is_version_2));
  }
  return static_cast<int>(std::ceil(cores));
}

}  // namespace taper::detail
