#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

// The limits of this process's control groups, of either version. `root` holds proc/ and sys/.
namespace wayra {

std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root);  // in cores

// Bytes left under the tightest limit. The page cache counts as free, because the kernel gives it up on demand.
std::optional<size_t> cgroup_free_memory(const std::filesystem::path& root);

}  // namespace wayra
