#include "backends/cuda/kernels/choice.cuh"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/routing.h"

namespace wayra::cuda {
namespace {

// A warp takes a token.
WAYRA_DEVICE void write_choice(const ExpertChoice& choice) {
  const int warps = blockDim.x / kWarp;
  for (int token = blockIdx.x * warps + warp_index(); token < choice.tokens; token += gridDim.x * warps) {
    const Chosen chosen = choose(choice.router, token, 0, [] {});
    if (lane_index() < choice.router.used) {
      choice.ids[token * choice.router.used + lane_index()] = chosen.id;
      choice.weights[token * choice.router.used + lane_index()] =
          chosen.weight * value_or(choice.router.factors, chosen.id, 1);
    }
  }
}

struct Choose : KernelDefaults {
  ExpertChoice choice;

  WAYRA_DEVICE void run() const { write_choice(choice); }
};

// One block, with a thread for each expert.
struct Sort : KernelDefaults, SlotSorting {
  static constexpr int kMaxThreads = kMaxExperts;
  static constexpr int kBatch = 8;  // loads in flight

  ExpertChoice choice;

  // Calls visit(slot, expert), with -1 for no expert.
  template <class Visit>
  WAYRA_DEVICE void for_each_slot(Visit visit) const {
    for (int first = threadIdx.x; first < slots; first += kBatch * kMaxThreads) {
      int own[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int slot = first + i * kMaxThreads;
        own[i] = slot >= slots ? -1 : ids != nullptr ? ids[slot] : slot % experts;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kMaxThreads < slots)
          visit(first + i * kMaxThreads, own[i] >= 0 && own[i] < experts ? own[i] : -1);
      }
    }
  }

  WAYRA_DEVICE void run() const {
    __shared__ int counts[kMaxExperts];  // and then each expert's next row
    __shared__ int warp_tiles[kWarp];
    const int expert = threadIdx.x;
    counts[expert] = 0;
    write_choice(choice);
    __syncthreads();
    for_each_slot([&](int /*slot*/, int id) {
      if (id >= 0) atomicAdd(&counts[id], 1);
    });
    __syncthreads();
    const int count = counts[expert];
    const int own_tiles = ceil_div(count, tile_tokens);
    const int end_in_warp = lanes_running_sum(own_tiles);
    if (lane_index() == kWarp - 1) warp_tiles[expert / kWarp] = end_in_warp;
    __syncthreads();
    const int warp_ends = lanes_running_sum(warp_tiles[lane_index()]);
    const int first_tile =
        __shfl_sync(kAllLanes, warp_ends, expert / kWarp) - warp_tiles[expert / kWarp] + end_in_warp - own_tiles;
    const int tiles_in_use = __shfl_sync(kAllLanes, warp_ends, kWarp - 1);
    counts[expert] = first_tile * tile_tokens;
    for (int i = 0; i < own_tiles; ++i) tiles[first_tile + i] = {expert, min(tile_tokens, count - i * tile_tokens)};
    for (int tile = tiles_in_use + expert; tile < most_tiles(); tile += kMaxThreads) tiles[tile] = {};
    __syncthreads();
    for_each_slot([&](int slot, int id) { rows[slot] = id >= 0 ? atomicAdd(&counts[id], 1) : -1; });
  }
};

}  // namespace

Launch choose_experts(const Gpu& gpu, const ExpertChoice& choice) {
  return make_launch(gpu, Choose{{}, choice}, ceil_div(choice.tokens, Choose::kMaxThreads / kWarp));
}

Launch sort_slots(const Gpu& gpu, const SlotSorting& sorting, const ExpertChoice& choice) {
  return make_launch(gpu, Sort{{}, sorting, choice}, 1);
}

}  // namespace wayra::cuda
