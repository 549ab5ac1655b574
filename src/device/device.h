#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/program.h"
#include "quant/host_tensor.h"

namespace wayra {

struct DeviceInfo {
  std::string name;         // as -dev takes it: "cuda0"
  std::string description;  // the hardware
  size_t total_bytes = 0;
  size_t free_bytes = 0;
  bool f16_arithmetic = false;
  std::vector<int> subgroup_widths;
  bool asynchronous = false;  // `run` returns before the work is done, so it pays to queue the next step early
  int prefill_chunk = 512;    // prompt tokens in one step, enough to reach full speed
  bool software = false;      // a GPU API run on the processor, which the CPU back end uses better
};

struct DeviceOptions {
  int threads = 0;             // on the host; 0 picks a default
  bool pdl = true;             // CUDA: programmatic dependent launch
  bool baseline_gpu = false;   // CUDA: run the kernels for sm_75 to sm_89 on any GPU
  bool deterministic = false;  // keep a token's bits independent of its batch even where that costs speed
  int subgroup_width = 0;      // OpenCL, Vulkan, SYCL: the width to run at; 0 picks one, and 1 does without sub-groups
};

class Executable {
 public:
  virtual ~Executable() = default;

  // Queues the program. It reads whatever its operands hold when its turn comes.
  virtual void run() = 0;

  // Runs the program one step at a time, waits, and returns the seconds that each took.
  virtual std::vector<double> profile() = 0;
};

// One back end on one piece of hardware, used from one thread at a time. Copies and runs happen in the order of the
// calls. It outlives its buffers and executables.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;

  // Zeroed, and aligned to 256 bytes.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;

  // Repacks a matrix, or a stack of them [k, n, count], without loss into this back end's compute layout. The buffer
  // may share `matrix.owner`.
  virtual std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) = 0;

  // The caller may reuse `bytes` as soon as this returns.
  virtual void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) = 0;

  // What the buffer holds after the work queued so far. Waiting for it does not wait for work queued later.
  virtual std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) = 0;

  // What this accepts, it computes rightly.
  virtual bool supports(const Step& step) const = 0;

  // The executable keeps what it needs of `program`, and is cheap enough to make for each new batch size.
  virtual std::unique_ptr<Executable> compile(const Program& program) = 0;

  // Bytes a second, from timing a large read.
  virtual double measure_bandwidth() = 0;
};

// What a back end offers to the registry. A module exports one as `extern "C" const Backend* wayra_backend()`.
struct Backend {
  int (*count_devices)();  // throws an Error that says why the back end cannot run here
  std::unique_ptr<Device> (*open)(int index, const DeviceOptions& options);
};

}  // namespace wayra
