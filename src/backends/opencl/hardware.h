#pragma once

#include <string>
#include <vector>

#include "backends/opencl/api.h"
#include "backends/portable/launch.h"
#include "device/device.h"

namespace wayra::opencl {

// Of all platforms: discrete GPUs, then integrated ones, then processors. Throws if no driver is installed.
std::vector<cl_device_id> find_devices();

// A device, and how kernels are compiled for it.
struct Hardware {
  cl_device_id device = nullptr;
  DeviceInfo info;
  portable::Limits limits;
  std::string compiler;    // its version
  std::string defines;     // that preludes/opencl.cl reads
  std::string attributes;  // of every kernel
  bool takes_ptx = false;
  bool few_arguments = false;  // a kernel's parameters do not fit among them, and so lie in a buffer
};

Hardware describe_hardware(int index, const DeviceOptions& options);

}  // namespace wayra::opencl
