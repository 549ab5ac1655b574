#include <fmt/ranges.h>

#include "base/units.h"
#include "cli/commands.h"
#include "device/registry.h"

namespace wayra::cli {

void list_devices() {
  const DeviceSurvey survey = survey_devices();
  constexpr std::string_view kRow = "{:<10} {:>11} {:>11}  {:<4} {:<11} {}\n";
  fmt::print(kRow, "device", "memory", "free", "f16", "sub-groups", "description");
  for (const DeviceInfo& device : survey.devices) {
    const std::string widths = fmt::to_string(fmt::join(device.subgroup_widths, ","));
    fmt::print(kRow, device.name, in_binary_units(device.total_bytes), in_binary_units(device.free_bytes),
               device.f16_arithmetic ? "yes" : "no", widths.empty() ? "-" : widths,
               device.description + (device.software ? " (software: used only if named)" : ""));
  }
  if (!survey.unavailable.empty()) fmt::print("\nnot loaded:\n  {}\n", fmt::join(survey.unavailable, "\n  "));
}

void add_devices(CLI::App& app) {
  app.add_subcommand("devices", "List the devices, the fastest first")->callback(list_devices);
}

}  // namespace wayra::cli
