#include "backends/cuda/launch.h"

#include <array>
#include <mutex>
#include <set>
#include <utility>

namespace wayra::cuda {

void enqueue(const Gpu& gpu, const Launch& launch, bool overlap) {
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = launch.grid,
                                  .blockDim = dim3(launch.threads),
                                  .dynamicSmemBytes = launch.shared_bytes,
                                  .stream = gpu.stream,
                                  .attrs = &attribute,
                                  .numAttrs = overlap && gpu.pdl ? 1U : 0U};
  std::array<void*, 2> arguments{const_cast<std::byte*>(launch.arguments.data()),
                                 const_cast<Overlap*>(&launch.overlap)};
  check(cudaLaunchKernelExC(&config, launch.function, arguments.data()), "launching a kernel");
}

void configure_kernel(const Gpu& gpu, const void* function) {
  static std::mutex mutex;
  static std::set<std::pair<int, const void*>> configured;
  const std::scoped_lock lock(mutex);
  if (configured.contains({gpu.index, function})) return;

  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, function), "loading a kernel");
  const int dynamic_bytes = gpu.block_shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes), "loading a kernel");
  // Kernels can share a multiprocessor only if they divide its memory between cache and shared memory alike.
  check(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "loading a kernel");
  configured.emplace(gpu.index, function);
}

}  // namespace wayra::cuda
