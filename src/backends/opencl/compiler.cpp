#include "backends/opencl/compiler.h"

#include <algorithm>

#include "backends/portable/driver.h"
#include "backends/portable/sources.h"
#include "base/error.h"

namespace wayra::opencl {
namespace {

constexpr const char* kOptions = "-cl-std=CL1.2 -w";

// What profilers and checkers call the kernel.
std::string entry_name(const portable::Variant& variant) { return fmt::format("{}_kernel", variant.kernel); }

// OpenCL 1.2 has no device addresses, so the entry point puts the parameters together from buffers and offsets.
std::string entry_point(const portable::Launch& launch, const Hardware& hardware) {
  const std::string_view words = hardware.few_arguments ? "given->words" : "given.words";
  std::string buffers;
  std::string assignments;
  for (size_t i = 0; i < launch.parameters.size(); ++i) {
    if (launch.addresses[i]) buffers += fmt::format(", global uchar* buffer{}", i);
    assignments += launch.addresses[i] ? fmt::format("  u.addresses[{0}] = (Address)buffer{0} + {1}[{0}];\n", i, words)
                                       : fmt::format("  u.words[{0}] = {1}[{0}];\n", i, words);
  }
  return fmt::format(R"(
typedef struct {{ u64 words[{0}]; }} Given;
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) {1} void {2}({5} given{3}) {{
  local uvec4 scratch[SHARED_VECTORS];
  union {{ Parameters p; u64 words[{0}]; Address addresses[{0}]; }} u;
{4}  run(u.p, (Shared)scratch);
}}
)",
                     launch.parameters.size(), hardware.attributes, entry_name(launch.variant), buffers, assignments,
                     hardware.few_arguments ? "global const Given*" : "Given");
}

// Empty if the driver gives none.
std::vector<std::byte> binary_of(cl_program program) {
  size_t bytes = 0;
  clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, nullptr);
  std::vector<std::byte> binary(bytes);
  std::byte* data = binary.data();
  if (clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof data, static_cast<void*>(&data), nullptr) != CL_SUCCESS)
    return {};
  return binary;
}

}  // namespace

cl_kernel Compiler::kernel_for(const portable::Launch& launch) {
  Kernel& kernel = kernels_[launch.variant];
  if (!kernel) kernel = build(launch);
  return kernel.get();
}

Kernel Compiler::build(const portable::Launch& launch) const {
  const std::string defines = hardware_.defines + portable::variant_defines(launch.variant);
  const std::string source =
      defines + portable::kernel_source("opencl.cl", launch.variant) + entry_point(launch, hardware_);
  const std::string entry = entry_name(launch.variant);
  const std::string name = hardware_.info.description + defines;
  const std::string recipe = hardware_.compiler + kOptions + source;
  if (const auto binary = cache_.find(name, recipe)) {
    if (Kernel kernel = from_binary(*binary, entry)) return kernel;
  }
  const CompiledProgram program = from_source(launch.variant.kernel, source);
  cl_int status = CL_SUCCESS;
  Kernel kernel(clCreateKernel(program.get(), entry.c_str(), &status));
  if (status != CL_SUCCESS) portable::fail_to_build(hardware_.info.name, launch.variant.kernel, status_name(status));
  cache_.store(name, recipe, binary_of(program.get()));
  return kernel;
}

Kernel Compiler::from_binary(const std::vector<std::byte>& binary, const std::string& entry) const {
  const size_t bytes = binary.size();
  const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
  const CompiledProgram program(
      clCreateProgramWithBinary(context_, 1, &hardware_.device, &bytes, &data, nullptr, nullptr));
  if (!program || clBuildProgram(program.get(), 1, &hardware_.device, kOptions, nullptr, nullptr) != CL_SUCCESS)
    return nullptr;
  return Kernel(clCreateKernel(program.get(), entry.c_str(), nullptr));
}

CompiledProgram Compiler::from_source(std::string_view name, const std::string& source) const {
  const char* text = source.c_str();
  cl_int status = CL_SUCCESS;
  CompiledProgram program(clCreateProgramWithSource(context_, 1, &text, nullptr, &status));
  check(status, hardware_.info.name, "reading a kernel");
  status = clBuildProgram(program.get(), 1, &hardware_.device, kOptions, nullptr, nullptr);
  if (status != CL_SUCCESS) {
    const std::string log = query_text(clGetProgramBuildInfo, program.get(), hardware_.device, CL_PROGRAM_BUILD_LOG);
    portable::fail_to_build(hardware_.info.name, name, fmt::format("{}\n{}", status_name(status), log));
  }
  return program;
}

}  // namespace wayra::opencl
