#pragma once

#include <vulkan/vulkan_core.h>

#include <string>
#include <string_view>
#include <vector>

namespace wayra::vulkan {

// "VK_ERROR_DEVICE_LOST"
std::string result_name(VkResult result);

// The features that kernels may use: as a device reports them, and then as it is asked for them.
struct Features {
  VkPhysicalDeviceFeatures core{};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures widths{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR aliasing{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
};

// A cooperative product of f16 operands with f32 sums: [m, k] times [k, n].
struct MatrixShape {
  int m = 0, n = 0, k = 0;
};

// A physical device, and what it offers.
struct Hardware {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::string driver;
  std::vector<const char*> extensions;  // those of use here
  Features features;
  VkDeviceSize largest_allocation = 0;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  std::vector<int> subgroup_widths;  // that a kernel can count on, rising
  uint32_t most_subgroups = 0;       // in a group
  int compute_units = 0;
  MatrixShape matrix;  // zeros if there is none

  bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  bool has(std::string_view extension) const;

  // Links the parts of `wanted` that this device knows.
  VkPhysicalDeviceFeatures2 chain(Features& wanted) const;
};

// The devices that can run the kernels: discrete GPUs, then integrated ones, then software. If there is none, throws an
// Error that says why.
const std::vector<Hardware>& usable_hardware();

}  // namespace wayra::vulkan
