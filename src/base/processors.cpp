#include "base/processors.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace wayra {
namespace {

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
    }
    return cpus;
  }
#endif
  cpus.resize(std::thread::hardware_concurrency());
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

// Version 2 writes "no limit" as max, and version 1 as -1.
std::optional<double> group_quota(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

int count_physical_cores(std::span<const int> cpus, const std::filesystem::path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::string siblings = std::to_string(cpu);
    std::ifstream(root / fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root) {
  std::optional<double> lowest;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is id:controllers:path, with no controllers in version 2.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const auto mount = root / "sys/fs/cgroup" / controllers;
    // Every ancestor's limit applies, and a container sees its own group at the top.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = group_quota(mount / group)) lowest = std::min(*quota, lowest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return lowest;
}

int default_thread_count() {
  const double cores = count_physical_cores(allowed_cpus(), "/");
  // Rounded down: a group that overruns its quota is frozen for the rest of the period.
  return std::max(1, static_cast<int>(std::min(cores, cgroup_cpu_quota("/").value_or(cores))));
}

}  // namespace wayra
