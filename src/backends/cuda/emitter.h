#pragma once

#include "backends/cuda/lowering.h"
#include "backends/cuda/matvec.h"

namespace wayra::cuda {

// Collects the launches of a program's steps, and the workspace that they use.
class Emitter {
 public:
  Emitter(const Gpu& gpu, Phase phase, Workspace& workspace) : gpu_(gpu), workspace_(workspace), result_{phase} {}

  const Gpu& gpu() const { return gpu_; }

  void begin_step() {
    if (!result_.steps.empty()) earlier_launches_ = count();
    result_.steps.emplace_back();
  }
  std::vector<Launch>& launches() { return result_.steps.back(); }
  int count() const { return earlier_launches_ + static_cast<int>(result_.steps.back().size()); }
  Launch& emit(Launch launch) { return launches().emplace_back(std::move(launch)); }

  DeviceMemory& reserve(Workspace::Part part, size_t bytes);

  template <class T = std::byte>
  T* reserve_array(Workspace::Part part, size_t count) {
    return reinterpret_cast<T*>(reserve(part, count * sizeof(T)).address());
  }

  // For the input of a matrix-matrix product. It spares what the call before gave.
  PackedRows reserve_packed(const LinearArguments& consumer, int tile_tokens);

  bool fits_matvec(const LinearArguments& linear, const ExpertSlots& slots = {}) const;
  Launch& emit_matvec(const LinearArguments& linear, const ExpertSlots& slots = {}, bool fills_gpu = false);
  Launch& emit_gemm(const GemmArguments& arguments);

  LoweredProgram finish() &&;

 private:
  const Gpu& gpu_;
  Workspace& workspace_;
  LoweredProgram result_;
  int earlier_launches_ = 0;  // before this step
  bool odd_ = false;
  Footprint footprint_ = Footprint::registers;  // of the next matvec
};

}  // namespace wayra::cuda
