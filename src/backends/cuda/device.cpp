#include "device/device.h"

#include <algorithm>

#include "backends/cuda/arguments.h"
#include "backends/cuda/downloads.h"
#include "backends/cuda/executable.h"
#include "backends/cuda/plain.h"
#include "backends/cuda/weight_loader.h"
#include "base/error.h"

namespace wayra::cuda {
namespace {

constexpr int kOldestCapability = 75;
constexpr int kTuringSharedBytes = 64 << 10;

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "describing the GPU");
  return value;
}

int capability(int index) {
  return attribute(cudaDevAttrComputeCapabilityMajor, index) * 10 + attribute(cudaDevAttrComputeCapabilityMinor, index);
}

Gpu open_gpu(int index, const DeviceOptions& options) {
  require(capability(index) >= kOldestCapability,
          "cuda{} is sm_{}, but sm_{} is the oldest that is supported; use -dev cpu", index, capability(index),
          kOldestCapability);
  Gpu gpu{.index = index,
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index),
          .block_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
          .deterministic = options.deterministic};
  make_current(gpu);
  const CompiledFeatures features = compiled_features();
  if (options.baseline_gpu) {
    gpu.block_shared_bytes = std::min(gpu.block_shared_bytes, kTuringSharedBytes);
  } else {
    gpu.tf32 = features.sm80;
    gpu.bulk_copies = features.sm90;
    gpu.wgmma = features.wgmma;
    gpu.pdl = features.sm90 && options.pdl;
  }
  check(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking), "creating a stream");
  return gpu;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const DeviceOptions& options)
      : gpu_(open_gpu(index, options)), stream_(gpu_.stream), threads_(options.threads), downloads_(gpu_) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describing the GPU");
    description_ = fmt::format("{}, sm_{}", static_cast<const char*>(properties.name), capability(index));
  }

  ~CudaDevice() override { cudaStreamSynchronize(gpu_.stream); }

  DeviceInfo info() const override {
    DeviceInfo result{.name = fmt::format("cuda{}", gpu_.index),
                      .description = description_,
                      .f16_arithmetic = true,
                      .subgroup_widths = {32},
                      .asynchronous = true,
                      .prefill_chunk = 2048};
    make_current(gpu_);
    check(cudaMemGetInfo(&result.free_bytes, &result.total_bytes), "measuring memory");
    return result;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override {
    make_current(gpu_);
    return allocate_zeroed(gpu_, bytes);
  }

  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override {
    make_current(gpu_);
    if (!loader_) loader_ = std::make_unique<WeightLoader>(gpu_, threads_);
    return loader_->load(matrix);
  }

  // From pageable memory, CUDA has taken the bytes by the time it returns.
  void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) override {
    make_current(gpu_);
    check(cudaMemcpyAsync(buffer.address() + offset, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, gpu_.stream),
          "copying to the GPU");
  }

  std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) override {
    make_current(gpu_);
    return downloads_.start(buffer.address() + offset, bytes);
  }

  bool supports(const Step& step) const override { return is_supported(gpu_, step); }

  std::unique_ptr<Executable> compile(const Program& program) override {
    make_current(gpu_);
    loader_.reset();  // loading is over, as a rule
    return make_executable(gpu_, lower(gpu_, program, workspace_));
  }

  double measure_bandwidth() override {
    constexpr size_t kMostBytes = size_t{2} << 30;
    constexpr int kTrials = 5;
    const size_t bytes = std::min(kMostBytes, info().free_bytes / 2 / 16 * 16);
    const auto memory = allocate_zeroed(gpu_, bytes);
    const Event start = make_event(cudaEventDefault);
    const Event end = make_event(cudaEventDefault);
    double best = 0;
    for (int i = 0; i < kTrials; ++i) {
      record(gpu_, start);
      enqueue(gpu_, read_zeros(gpu_, memory->address(), bytes));
      record(gpu_, end);
      best = std::max(best, static_cast<double>(bytes) / seconds_between(start, end));
    }
    return best;
  }

 private:
  Gpu gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;  // outlives the members below, which free memory through it
  int threads_;
  std::string description_;
  Workspace workspace_;
  Downloads downloads_;
  std::unique_ptr<WeightLoader> loader_;
};

int count_devices() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  require(driver != 0, "no NVIDIA driver is installed");
  int count = 0;
  check(cudaGetDeviceCount(&count), "looking for GPUs");
  return count;
}

std::unique_ptr<Device> open(int index, const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(index, options);
}

}  // namespace
}  // namespace wayra::cuda

extern "C" const wayra::Backend* wayra_backend() {
  static constexpr wayra::Backend kBackend{wayra::cuda::count_devices, wayra::cuda::open};
  return &kBackend;
}
