#include "backends/portable/launch.h"

#include <cstring>

#include "base/error.h"
#include "base/portable.h"

namespace wayra::portable {

Launch make_launch(const Variant& variant, const Groups& groups, std::span<const std::byte> parameters,
                   std::span<const std::byte> unset) {
  for (const int count : groups) {
    require(count >= 1 && count <= kMaxGroups, "kernel {} cannot run as {} groups along one axis; {} is the most",
            variant.kernel, count, kMaxGroups);
  }
  Launch launch{variant, groups, std::vector<uint64_t>(ceil_div(parameters.size(), sizeof(uint64_t)))};
  std::memcpy(launch.parameters.data(), parameters.data(), parameters.size());
  for (size_t i = 0; i < unset.size() / sizeof(uint64_t); ++i) {
    if (load_unaligned<uint64_t>(&unset[i * sizeof(uint64_t)]) != Address::kUnset) continue;
    launch.addresses.set(i);
    if (launch.parameters[i] == Address::kUnset) launch.parameters[i] = 0;
  }
  return launch;
}

Groups spread(int64_t count) {
  require(count <= int64_t{kMaxGroups} * kMaxGroups, "{} groups are too many for one kernel", count);
  const int64_t rows = std::max<int64_t>(ceil_div<int64_t>(count, kMaxGroups), 1);
  return {static_cast<int>(std::max<int64_t>(ceil_div(count, rows), 1)), static_cast<int>(rows), 1};
}

}  // namespace wayra::portable
