#include "backends/vulkan/hardware.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/processors.h"

namespace wayra::vulkan {
namespace {

constexpr uint32_t kVersion = VK_API_VERSION_1_2;  // what came later is used through its extension
constexpr const char* kWidths = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
constexpr const char* kDot = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
constexpr const char* kMatrix = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
constexpr const char* kAliasing = VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME;
constexpr const char* kNvidiaCores = VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME;
constexpr const char* kAmdCores = VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME;
constexpr const char* kBudget = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
constexpr std::array kExtensions{kWidths, kDot, kMatrix, kAliasing, kNvidiaCores, kAmdCores, kBudget};
constexpr uint32_t kWidest = 64;        // that the kernels are written for
constexpr int kUsualComputeUnits = 32;  // where the driver does not say

// Vulkan's lists are read in two calls: one for the count, one for the items.
template <class Item, class Read>
std::vector<Item> list_of(const Read& read, const Item& blank = {}) {
  uint32_t count = 0;
  read(&count, nullptr);
  std::vector<Item> items(count, blank);
  read(&count, items.data());
  items.resize(count);
  return items;
}

template <class Head, class Part>
void link(Head& head, Part& part) {
  part.pNext = head.pNext;
  head.pNext = &part;
}

// Never destroyed: drivers unload badly while a process exits.
VkInstance create_instance() {
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "wayra", .apiVersion = kVersion};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&info, nullptr, &instance);
  require(result != VK_ERROR_INCOMPATIBLE_DRIVER,
          "no Vulkan driver is installed (NVIDIA's own, or Mesa's for AMD and Intel)");
  require(result == VK_SUCCESS, "Vulkan did not start ({})", result_name(result));
  return instance;
}

void find_extensions(Hardware& hardware) {
  const auto offered = list_of<VkExtensionProperties>([&](uint32_t* count, VkExtensionProperties* items) {
    vkEnumerateDeviceExtensionProperties(hardware.handle, nullptr, count, items);
  });
  for (const char* name : kExtensions) {
    const auto is_it = [&](const VkExtensionProperties& one) { return std::string_view(name) == one.extensionName; };
    if (std::ranges::any_of(offered, is_it)) hardware.extensions.push_back(name);
  }
}

// Keeps only what is used, since some features cost speed merely by being on.
void find_features(Hardware& hardware) {
  Features offered;
  VkPhysicalDeviceFeatures2 head = hardware.chain(offered);
  vkGetPhysicalDeviceFeatures2(hardware.handle, &head);
  Features& used = hardware.features;
  used.core.shaderInt64 = head.features.shaderInt64;
  used.v11.storageBuffer16BitAccess = offered.v11.storageBuffer16BitAccess;
  used.v12.bufferDeviceAddress = offered.v12.bufferDeviceAddress;
  used.v12.timelineSemaphore = offered.v12.timelineSemaphore;
  used.v12.uniformBufferStandardLayout = offered.v12.uniformBufferStandardLayout;
  used.v12.shaderFloat16 = offered.v12.shaderFloat16;
  // Cooperative matrices need the memory model, and with it GLSL's atomics need the scope.
  used.v12.vulkanMemoryModel = used.v12.vulkanMemoryModelDeviceScope = offered.v12.vulkanMemoryModelDeviceScope;
  used.widths.subgroupSizeControl = offered.widths.subgroupSizeControl;
  used.widths.computeFullSubgroups = offered.widths.computeFullSubgroups;
  used.dot.shaderIntegerDotProduct = offered.dot.shaderIntegerDotProduct;
  used.aliasing.workgroupMemoryExplicitLayout = offered.aliasing.workgroupMemoryExplicitLayout;
  used.matrix.cooperativeMatrix = offered.matrix.cooperativeMatrix;
}

void find_properties(Hardware& hardware) {
  VkPhysicalDeviceProperties2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties widths{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  link(head, v11);
  link(head, v12);
  if (hardware.has(kWidths)) link(head, widths);
  if (hardware.has(kNvidiaCores)) link(head, nvidia);
  if (hardware.has(kAmdCores)) link(head, amd);
  vkGetPhysicalDeviceProperties2(hardware.handle, &head);
  vkGetPhysicalDeviceMemoryProperties(hardware.handle, &hardware.memory);
  hardware.driver = fmt::format("{} {}", &v12.driverName[0], &v12.driverInfo[0]);
  hardware.largest_allocation = v11.maxMemoryAllocationSize;
  const uint32_t units = nvidia.shaderSMCount + amd.activeComputeUnitCount;
  hardware.compute_units = units > 0                ? static_cast<int>(units)
                           : hardware.is_software() ? default_thread_count()
                                                    : kUsualComputeUnits;

  // Without control of the width, a driver may run a kernel at another one than it reports.
  const auto& control = hardware.features.widths;
  if ((v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0 || !control.computeFullSubgroups) return;
  const bool chosen =
      control.subgroupSizeControl && (widths.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  hardware.features.widths.subgroupSizeControl = chosen;
  hardware.most_subgroups = widths.maxComputeWorkgroupSubgroups;
  for (uint32_t width = widths.minSubgroupSize; width <= std::min(widths.maxSubgroupSize, kWidest); width *= 2) {
    if (chosen || width == v11.subgroupSize) hardware.subgroup_widths.push_back(static_cast<int>(width));
  }
}

// A queue that does no graphics leaves the desktop responsive.
void find_queue_family(Hardware& hardware) {
  const auto families = list_of<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* items) {
    vkGetPhysicalDeviceQueueFamilyProperties(hardware.handle, count, items);
  });
  const auto best = std::ranges::max_element(families, {}, [](const VkQueueFamilyProperties& family) {
    return std::pair((family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0, (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0);
  });
  hardware.queue_family = static_cast<uint32_t>(best - families.begin());
  hardware.timestamp_bits = best->timestampValidBits;
}

void find_matrix_shape(VkInstance instance, Hardware& hardware) {
  const Features& features = hardware.features;
  if (!features.matrix.cooperativeMatrix || !features.v12.shaderFloat16 || !features.v12.vulkanMemoryModel ||
      !features.aliasing.workgroupMemoryExplicitLayout) {
    return;
  }
  const auto read = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (read == nullptr) return;  // a loader older than the extension
  const auto shapes = list_of<VkCooperativeMatrixPropertiesKHR>(
      [&](uint32_t* count, VkCooperativeMatrixPropertiesKHR* items) { read(hardware.handle, count, items); },
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in
      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  MatrixShape& best = hardware.matrix;
  for (const VkCooperativeMatrixPropertiesKHR& shape : shapes) {
    const bool fits = shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                      shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape.ResultType == shape.CType &&
                      shape.scope == VK_SCOPE_SUBGROUP_KHR &&
                      std::ranges::all_of(std::array{shape.MSize, shape.NSize, shape.KSize},
                                          [](uint32_t n) { return n == 8 || n == 16; });
    const MatrixShape found{static_cast<int>(shape.MSize), static_cast<int>(shape.NSize),
                            static_cast<int>(shape.KSize)};
    if (fits && found.m * found.n * found.k > best.m * best.n * best.k) best = found;
  }
}

// Fills in `hardware`, and returns what it lacks.
std::vector<std::string_view> describe(VkInstance instance, Hardware& hardware) {
  vkGetPhysicalDeviceProperties(hardware.handle, &hardware.properties);
  if (hardware.properties.apiVersion < kVersion) return {"Vulkan 1.2"};
  find_extensions(hardware);
  find_features(hardware);
  find_properties(hardware);
  find_queue_family(hardware);
  find_matrix_shape(instance, hardware);
  const Features& features = hardware.features;
  std::vector<std::string_view> lacking;
  if (!features.core.shaderInt64) lacking.emplace_back("shaderInt64");
  if (!features.v11.storageBuffer16BitAccess) lacking.emplace_back("storageBuffer16BitAccess");
  if (!features.v12.bufferDeviceAddress) lacking.emplace_back("bufferDeviceAddress");
  return lacking;
}

int rank(const Hardware& hardware) {
  if (hardware.is_software()) return 2;
  return hardware.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
}

std::vector<Hardware> find_hardware() {
  static const VkInstance instance = create_instance();
  std::vector<Hardware> usable;
  std::vector<std::string> refusals;
  for (VkPhysicalDevice handle : list_of<VkPhysicalDevice>(
           [](uint32_t* count, VkPhysicalDevice* items) { vkEnumeratePhysicalDevices(instance, count, items); })) {
    Hardware hardware{.handle = handle};
    if (const auto lacking = describe(instance, hardware); lacking.empty()) {
      usable.push_back(std::move(hardware));
    } else {
      refusals.push_back(fmt::format("{} lacks {}", &hardware.properties.deviceName[0], fmt::join(lacking, ", ")));
    }
  }
  require(!usable.empty() || !refusals.empty(), "no Vulkan driver found a device");
  require(!usable.empty(), "{}; a newer driver may help", fmt::to_string(fmt::join(refusals, "; ")));
  std::ranges::stable_sort(usable, {}, rank);
  return usable;
}

}  // namespace

std::string result_name(VkResult result) {
#define WAYRA_NAME(name) \
  if (result == (name)) return #name
  WAYRA_NAME(VK_ERROR_OUT_OF_HOST_MEMORY);
  WAYRA_NAME(VK_ERROR_OUT_OF_DEVICE_MEMORY);
  WAYRA_NAME(VK_ERROR_TOO_MANY_OBJECTS);
  WAYRA_NAME(VK_ERROR_INITIALIZATION_FAILED);
  WAYRA_NAME(VK_ERROR_DEVICE_LOST);
#undef WAYRA_NAME
  return fmt::format("VkResult {}", static_cast<int>(result));
}

bool Hardware::has(std::string_view extension) const {
  return std::ranges::find(extensions, extension) != extensions.end();
}

VkPhysicalDeviceFeatures2 Hardware::chain(Features& wanted) const {
  VkPhysicalDeviceFeatures2 head{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .features = wanted.core};
  link(head, wanted.v11);
  link(head, wanted.v12);
  if (has(kWidths)) link(head, wanted.widths);
  if (has(kDot)) link(head, wanted.dot);
  if (has(kAliasing)) link(head, wanted.aliasing);
  if (has(kMatrix)) link(head, wanted.matrix);
  return head;
}

const std::vector<Hardware>& usable_hardware() {
  static const std::vector<Hardware> hardware = find_hardware();
  return hardware;
}

}  // namespace wayra::vulkan
