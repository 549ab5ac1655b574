#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

namespace wayra {

// `name` is a back end with an optional index, in any letter case: "cpu", "CUDA0". An empty name picks the fastest
// device present.
std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options = {});

// Where the back ends that compile kernels at run time keep them. Without a call, before any device is looked for, they
// keep none.
void keep_programs_in(const std::filesystem::path& folder);

struct DeviceSurvey {
  std::vector<DeviceInfo> devices;       // the fastest first
  std::vector<std::string> unavailable;  // "cuda: why it did not load"
};

DeviceSurvey survey_devices();

}  // namespace wayra
