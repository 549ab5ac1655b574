#include "backends/cuda/emitter.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/overlap_plan.h"

namespace wayra::cuda {

DeviceMemory& Emitter::reserve(Workspace::Part part, size_t bytes) {
  std::shared_ptr<DeviceMemory>& memory = workspace_.parts[part];
  if (!memory || memory->bytes() < bytes) {
    // Growing by half at least bounds what the older parts add up to.
    memory = allocate_zeroed(gpu_, std::max(bytes, memory ? memory->bytes() * 3 / 2 : 0));
    if (part == Workspace::relays) {
      check(cudaMemsetAsync(memory->address(), Relay::kNotYetSent & 0xff, memory->bytes(), gpu_.stream),
            "clearing memory");
    }
  }
  if (std::ranges::find(result_.memory, memory) == result_.memory.end()) result_.memory.push_back(memory);
  return *memory;
}

PackedRows Emitter::reserve_packed(const LinearArguments& consumer, int tile_tokens) {
  PackedRows rows{.tile_tokens = tile_tokens, .slices = consumer.projections[0].matrix.slices()};
  const size_t tiles = ceil_div(consumer.tokens, tile_tokens);
  const size_t data_bytes = tiles * rows.slices * rows.slice_bytes();
  odd_ = !odd_;
  rows.data = reserve_array(odd_ ? Workspace::packed_odd : Workspace::packed_even,
                            data_bytes + tiles * tile_tokens * sizeof(PackedRows::Token));
  rows.tokens = reinterpret_cast<PackedRows::Token*>(rows.data + data_bytes);
  return rows;
}

bool Emitter::fits_matvec(const LinearArguments& linear, const ExpertSlots& slots) const {
  // The two kinds of product round differently, and the batch's size chooses between them.
  return !gpu_.deterministic && plan_matvec(gpu_, linear, Footprint::registers, slots) &&
         plan_matvec(gpu_, linear, Footprint::shared_memory, slots);
}

Launch& Emitter::emit_matvec(const LinearArguments& linear, const ExpertSlots& slots, bool fills_gpu) {
  MatvecPlan plan = plan_matvec(gpu_, linear, footprint_, slots).value();
  if (fills_gpu) fill_gpu(gpu_, plan);
  footprint_ = footprint_ == Footprint::registers ? Footprint::shared_memory : Footprint::registers;
  return emit(matvec(gpu_, plan, reserve_array(Workspace::zeros, plan.mailbox_bytes())));
}

Launch& Emitter::emit_gemm(const GemmArguments& arguments) {
  Launch& launch = emit(gpu_.wgmma ? hopper_gemm(gpu_, arguments) : baseline_gemm(gpu_, arguments));
  if (arguments.expert_tiles == nullptr && result_.phase == Phase::decode) {
    declare_weights(launch.traffic, arguments.linear);
  }
  return launch;
}

LoweredProgram Emitter::finish() && {
  if (gpu_.pdl) {
    std::vector<Launch*> all;
    for (auto& step : result_.steps) {
      for (Launch& launch : step) all.push_back(&launch);
    }
    plan_overlap(all, [this](size_t bytes) { return reserve_array(Workspace::relays, bytes); });
  }
  return std::move(result_);
}

}  // namespace wayra::cuda
