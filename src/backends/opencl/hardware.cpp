#include "backends/opencl/hardware.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "backends/portable/driver.h"
#include "base/error.h"

namespace wayra::opencl {
namespace {

// Zero where the device does not know the question.
template <class T>
T property(cl_device_id device, cl_device_info which) {
  T value{};
  clGetDeviceInfo(device, which, sizeof(T), static_cast<void*>(&value), nullptr);
  return value;
}

std::string text_property(cl_device_id device, cl_device_info which) {
  return query_text(clGetDeviceInfo, device, which);
}

bool has_extension(cl_device_id device, std::string_view name) {
  return fmt::format(" {} ", text_property(device, CL_DEVICE_EXTENSIONS)).find(fmt::format(" {} ", name)) !=
         std::string::npos;
}

bool is_software(cl_device_id device) {
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

bool has_narrow_pointers(cl_device_id device) { return property<cl_uint>(device, CL_DEVICE_ADDRESS_BITS) < 64; }

// NVIDIA's OpenCL offers neither sub-groups nor integer dot products, but its compiler takes PTX.
bool takes_ptx(cl_device_id device) {
  return has_extension(device, "cl_nv_device_attribute_query") &&
         property<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) >= 7 && !has_narrow_pointers(device);
}

// Only a width that a kernel can insist on is of use. PoCL lists thousands, which do not fit the array: its sub-groups
// are loops, and no faster than shared memory.
std::vector<int> subgroup_widths(cl_device_id device) {
  if (takes_ptx(device)) return {32};
  if (!has_extension(device, "cl_intel_subgroups") || !has_extension(device, "cl_intel_required_subgroup_size"))
    return {};
  std::vector<int> widths;
  for (const size_t width : property<std::array<size_t, 8>>(device, CL_DEVICE_SUB_GROUP_SIZES_INTEL)) {
    if (std::has_single_bit(width) && width <= 64) widths.push_back(static_cast<int>(width));
  }
  return widths;
}

DeviceInfo describe_device(cl_device_id device, int index) {
  const auto bytes = property<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE);
  const auto platform = property<cl_platform_id>(device, CL_DEVICE_PLATFORM);
  // OpenCL cannot say what is free. The rest is left to the display and the driver.
  return {.name = fmt::format("opencl{}", index),
          .description = fmt::format("{}, {}", text_property(device, CL_DEVICE_NAME),
                                     query_text(clGetPlatformInfo, platform, CL_PLATFORM_NAME)),
          .total_bytes = bytes,
          .free_bytes = bytes - std::min<cl_ulong>(bytes / 10, 1 << 30),
          .f16_arithmetic = has_extension(device, "cl_khr_fp16"),
          .subgroup_widths = subgroup_widths(device),
          .asynchronous = true,
          .software = is_software(device)};
}

// The embedded profile makes the first two optional.
void require_usable(cl_device_id device, const DeviceInfo& info) {
  const std::string language = text_property(device, CL_DEVICE_OPENCL_C_VERSION);
  require(language >= "OpenCL C 1.2" && property<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) != CL_FALSE,
          "{} ({}) needs a compiler for OpenCL C 1.2, but has '{}'", info.name, info.description, language);
  require(text_property(device, CL_DEVICE_PROFILE) == "FULL_PROFILE" || has_extension(device, "cles_khr_int64"),
          "{} ({}) needs 64-bit integers (cles_khr_int64)", info.name, info.description);
  require(property<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) != CL_FALSE, "{} ({}) needs to be little-endian",
          info.name, info.description);
}

portable::Limits limits_of(cl_device_id device, const DeviceInfo& info, const DeviceOptions& options) {
  constexpr size_t kMostThreads = 1024;
  constexpr cl_ulong kMostSharedBytes = 64 << 10;
  const size_t threads =
      std::min({property<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                property<std::array<size_t, 16>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0], kMostThreads});
  const cl_ulong shared_bytes = std::min(property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE), kMostSharedBytes);
  return {
      .max_threads = static_cast<int>(std::bit_floor(threads)),
      .shared_words = static_cast<int>(shared_bytes / 4),
      .subgroup_width = portable::choose_subgroup_width(info, options.subgroup_width),
      .compute_units = static_cast<int>(property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
      .max_allocation = property<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE) / kBufferAlignment * kBufferAlignment,
      .software = info.software,
      // Intel's optimizer cannot vectorize a matvec that reads its format, and then runs it in sub-groups of 1.
      .reads_formats = info.software && !has_extension(device, "cl_intel_subgroups")};
}

}  // namespace

std::vector<cl_device_id> find_devices() {
  cl_uint count = 0;
  clGetPlatformIDs(0, nullptr, &count);
  require(count > 0, "no OpenCL driver is installed");
  std::vector<cl_platform_id> platforms(count);
  check(clGetPlatformIDs(count, platforms.data(), nullptr), "OpenCL", "listing its drivers");

  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    devices.resize(devices.size() + count);
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data() + devices.size() - count, nullptr),
          "OpenCL", "listing devices");
  }
  std::ranges::stable_sort(devices, {}, [](cl_device_id device) {
    return std::pair(is_software(device), property<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY));
  });
  return devices;
}

Hardware describe_hardware(int index, const DeviceOptions& options) {
  cl_device_id device = find_devices().at(index);
  const DeviceInfo info = describe_device(device, index);
  require_usable(device, info);
  const portable::Limits limits = limits_of(device, info, options);
  const int width = limits.subgroup_width;
  const bool intel_subgroups = width > 1 && !takes_ptx(device);
  const auto define = [](std::string_view name, bool holds) { return holds ? fmt::format("#define {}\n", name) : ""; };
  constexpr size_t kFullProfileArgumentBytes = 1024;
  return {.device = device,
          .info = info,
          .limits = limits,
          .compiler = text_property(device, CL_DEVICE_VERSION) + text_property(device, CL_DRIVER_VERSION),
          .defines = fmt::format("#define SUBGROUP_WIDTH {}\n", width) + define("NVIDIA_PTX", takes_ptx(device)) +
                     define("INTEL_SUBGROUPS", intel_subgroups) + define("F16_ARITHMETIC", info.f16_arithmetic) +
                     define("NARROW_POINTERS", has_narrow_pointers(device)),
          .attributes = intel_subgroups ? fmt::format("__attribute__((intel_reqd_sub_group_size({})))", width) : "",
          .takes_ptx = takes_ptx(device),
          .few_arguments = property<size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE) < kFullProfileArgumentBytes};
}

}  // namespace wayra::opencl
