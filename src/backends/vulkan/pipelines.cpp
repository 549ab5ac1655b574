#include "backends/vulkan/pipelines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <shaderc/shaderc.hpp>

#include "backends/portable/driver.h"
#include "backends/portable/sources.h"
#include "base/processors.h"
#include "base/thread_pool.h"

namespace wayra::vulkan {
namespace {

using portable::Launch;

// Unoptimized: every driver optimizes anew, and doing it twice only adds to the wait.
std::vector<std::byte> compile_glsl(const Gpu& gpu, std::string_view kernel, const std::string& source) {
  shaderc::CompileOptions options;
  options.SetTargetEnvironment(shaderc_target_env_vulkan, shaderc_env_version_vulkan_1_2);
  const auto result =
      shaderc::Compiler().CompileGlslToSpv(source, shaderc_compute_shader, std::string(kernel).c_str(), options);
  if (result.GetCompilationStatus() != shaderc_compilation_status_success) {
    portable::fail_to_build(gpu.name(), kernel, result.GetErrorMessage());
  }
  const auto bytes = std::as_bytes(std::span(result.begin(), result.end()));
  return {bytes.begin(), bytes.end()};
}

// Empty if the driver gives none.
std::vector<std::byte> contents_of(const Gpu& gpu, VkPipelineCache binaries) {
  size_t bytes = 0;
  vkGetPipelineCacheData(gpu.device(), binaries, &bytes, nullptr);
  std::vector<std::byte> contents(bytes);
  if (vkGetPipelineCacheData(gpu.device(), binaries, &bytes, contents.data()) != VK_SUCCESS) return {};
  contents.resize(bytes);
  return contents;
}

}  // namespace

Pipelines::Pipelines(const Gpu& gpu, int subgroup_width, portable::ProgramCache cache)
    : gpu_(gpu),
      subgroup_width_(subgroup_width),
      cache_(std::move(cache)),
      push_bytes_(std::min<uint32_t>(gpu.hardware().properties.limits.maxPushConstantsSize, 256)) {
  const VkDescriptorSetLayoutBinding binding{.descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                             .descriptorCount = 1,
                                             .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_ =
      gpu.make(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
               {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &binding},
               "opening the device");
  VkDescriptorSetLayout set = set_layout_.get();
  const VkPushConstantRange pushed{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = push_bytes_};
  layout_ = gpu.make(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                     {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                      .setLayoutCount = 1,
                      .pSetLayouts = &set,
                      .pushConstantRangeCount = 1,
                      .pPushConstantRanges = &pushed},
                     "opening the device");
}

void Pipelines::build(std::span<const Launch> launches) {
  std::vector<const Launch*> unbuilt;
  for (const Launch& launch : launches) {
    const auto is_alike = [&](const Launch* other) { return other->variant == launch.variant; };
    if (!built_.contains(launch.variant) && std::ranges::none_of(unbuilt, is_alike)) unbuilt.push_back(&launch);
  }
  if (unbuilt.empty()) return;
  std::vector<Owned<VkPipeline>> pipelines(unbuilt.size());
  ThreadPool pool(std::min(default_thread_count(), static_cast<int>(unbuilt.size())));
  pool.for_each(std::ssize(unbuilt), [&](int64_t i, int /*thread*/) { pipelines[i] = build_one(*unbuilt[i]); });
  for (size_t i = 0; i < unbuilt.size(); ++i) built_[unbuilt[i]->variant] = std::move(pipelines[i]);
}

std::string Pipelines::defines_for(const Launch& launch) const {
  const Hardware& hardware = gpu_.hardware();
  std::string text = fmt::format("#version 460\n#define SUBGROUP_WIDTH {}\n", subgroup_width_);
  text += fmt::format("#define MATRIX_M {}\n#define MATRIX_N {}\n#define MATRIX_K {}\n", hardware.matrix.m,
                      hardware.matrix.n, hardware.matrix.k);
  if (pushes(launch)) text += "#define PUSHED_PARAMETERS\n";
  if (hardware.features.dot.shaderIntegerDotProduct) text += "#define INTEGER_DOT\n";
  if (hardware.features.aliasing.workgroupMemoryExplicitLayout) text += "#define ALIASED_SHARED\n";
  return text + portable::variant_defines(launch.variant);
}

// The cache holds two things for a variant: its SPIR-V, and what the driver made of that.
Owned<VkPipeline> Pipelines::build_one(const Launch& launch) const {
  const std::string defines = defines_for(launch);
  const std::string source = defines + portable::kernel_source("vulkan.glsl", launch.variant);
  auto spirv = cache_.find(defines, source);
  if (!spirv) {
    spirv = compile_glsl(gpu_, launch.variant.kernel, source);
    cache_.store(defines, source, *spirv);
  }

  const VkPhysicalDeviceProperties& properties = gpu_.hardware().properties;
  const std::string name = &properties.deviceName[0] + defines;
  const std::string recipe = fmt::format("{}{}", fmt::join(properties.pipelineCacheUUID, " "), source);
  const std::vector<std::byte> kept = cache_.find(name, recipe).value_or(std::vector<std::byte>());
  const auto binaries = gpu_.make(vkCreatePipelineCache, vkDestroyPipelineCache,
                                  {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                   .initialDataSize = kept.size(),
                                   .pInitialData = kept.data()},
                                  "reading a compiled kernel");
  Owned<VkPipeline> pipeline = from_spirv(launch.variant, *spirv, binaries.get());
  if (kept.empty()) cache_.store(name, recipe, contents_of(gpu_, binaries.get()));
  return pipeline;
}

Owned<VkPipeline> Pipelines::from_spirv(const portable::Variant& variant, std::span<const std::byte> spirv,
                                        VkPipelineCache binaries) const {
  const auto shader = gpu_.make(vkCreateShaderModule, vkDestroyShaderModule,
                                {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                 .codeSize = spirv.size(),
                                 .pCode = reinterpret_cast<const uint32_t*>(spirv.data())},
                                "reading a kernel");
  VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                   .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                             .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                             .module = shader.get(),
                                             .pName = "main"},
                                   .layout = layout()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo width{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(subgroup_width_)};
  if (subgroup_width_ > 1) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (gpu_.hardware().features.widths.subgroupSizeControl) info.stage.pNext = &width;
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  const VkResult result = vkCreateComputePipelines(gpu_.device(), binaries, 1, &info, nullptr, &pipeline);
  if (result != VK_SUCCESS) portable::fail_to_build(gpu_.name(), variant.kernel, result_name(result));
  return {pipeline, {gpu_.device(), vkDestroyPipeline}};
}

}  // namespace wayra::vulkan
