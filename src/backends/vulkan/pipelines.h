#pragma once

#include <map>
#include <span>

#include "backends/portable/launch.h"
#include "backends/portable/program_cache.h"
#include "backends/vulkan/gpu.h"

namespace wayra::vulkan {

// The compiled variants of the kernels. All have one layout: their parameters are push constants, or else a uniform
// buffer at a dynamic offset.
class Pipelines {
 public:
  Pipelines(const Gpu& gpu, int subgroup_width, portable::ProgramCache cache);

  // Compiles those that are new, several at a time.
  void build(std::span<const portable::Launch> launches);

  VkPipeline of(const portable::Launch& launch) const { return built_.at(launch.variant).get(); }
  bool pushes(const portable::Launch& launch) const { return std::span(launch.parameters).size_bytes() <= push_bytes_; }
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }

 private:
  std::string defines_for(const portable::Launch& launch) const;
  Owned<VkPipeline> build_one(const portable::Launch& launch) const;
  Owned<VkPipeline> from_spirv(const portable::Variant& variant, std::span<const std::byte> spirv,
                               VkPipelineCache binaries) const;

  const Gpu& gpu_;
  int subgroup_width_;
  portable::ProgramCache cache_;
  uint32_t push_bytes_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  std::map<portable::Variant, Owned<VkPipeline>> built_;
};

}  // namespace wayra::vulkan
