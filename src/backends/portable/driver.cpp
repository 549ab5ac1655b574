#include "backends/portable/driver.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace wayra::portable {

int choose_subgroup_width(const DeviceInfo& info, int wanted) {
  const std::vector<int>& widths = info.subgroup_widths;
  require(wanted <= 1 || std::ranges::count(widths, wanted) > 0,
          "{} has no sub-groups of {}; its widths are {}, and 1 does without", info.name, wanted, widths);
  if (wanted > 0) return wanted;
  if (widths.empty()) return 1;
  return std::ranges::min(widths, {}, [](int width) { return std::pair(width < 16, std::abs(width - 16)); });
}

void fail_out_of_memory(std::string_view device, size_t bytes, std::string_view answer) {
  fail("{} has too little memory for {} more bytes ({}); use a smaller model or context, or a lower -ngl", device,
       bytes, answer);
}

void fail_device_lost(std::string_view device, std::string_view doing, std::string_view answer) {
  fail("{} was lost while {} ({}): it was reset, or its driver failed; start again, or choose another with -dev",
       device, doing, answer);
}

void fail_to_build(std::string_view device, std::string_view kernel, std::string_view log) {
  fail("the driver of {} could not build kernel {}; update it, or choose another device with -dev. It said:\n{}",
       device, kernel, log);
}

}  // namespace wayra::portable
