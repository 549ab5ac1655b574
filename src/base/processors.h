#pragma once

#include <filesystem>
#include <span>

namespace wayra {

// One for each physical core that this process may run on, within its CPU quota. A core's second hardware thread
// shares its vector units, so it adds nothing to a matrix product.
int default_thread_count();

// A part of that answer. `root` holds proc/ and sys/.
int count_physical_cores(std::span<const int> cpus, const std::filesystem::path& root);

}  // namespace wayra
