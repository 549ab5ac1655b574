#pragma once

#include <filesystem>
#include <optional>
#include <span>

namespace wayra {

// One for each physical core that this process may run on, within its CPU quota. A core's second hardware thread
// shares its vector units, so it adds nothing to a matrix product.
int default_thread_count();

// The parts of that answer. `root` holds proc/ and sys/.
int count_physical_cores(std::span<const int> cpus, const std::filesystem::path& root);
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root);  // in cores

}  // namespace wayra
