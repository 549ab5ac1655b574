#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace wayra {
namespace {

// The lowest that `read` finds in the groups of a controller.
template <class T>
std::optional<T> lowest_limit(const std::filesystem::path& root, const std::string& controller,
                              std::optional<T> (*read)(const std::filesystem::path&)) {
  std::optional<T> lowest;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is id:controllers:path, with no controllers in version 2.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const auto mount = root / "sys/fs/cgroup" / controllers;
    // Every ancestor's limit applies, and a container sees its own group at the top.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto limit = read(mount / group)) lowest = std::min(*limit, lowest.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return lowest;
}

// Version 2 writes "no limit" as max, and version 1 as -1.
std::optional<double> cpu_quota(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

// Version 2 writes "no limit" as max, and version 1 as a huge number.
std::optional<size_t> free_memory(const std::filesystem::path& group) {
  size_t limit = 0;
  if (!(std::ifstream(group / "memory.max") >> limit) && !(std::ifstream(group / "memory.limit_in_bytes") >> limit)) {
    return std::nullopt;
  }
  std::ifstream statistics(group / "memory.stat");
  std::string key;
  for (size_t bytes = 0; statistics >> key >> bytes;) {
    if (key == "anon" || key == "total_rss") return limit - std::min(limit, bytes);
  }
  return limit;
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root) {
  return lowest_limit(root, "cpu", cpu_quota);
}

std::optional<size_t> cgroup_free_memory(const std::filesystem::path& root) {
  return lowest_limit(root, "memory", free_memory);
}

}  // namespace wayra
