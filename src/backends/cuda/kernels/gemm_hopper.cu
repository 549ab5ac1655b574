// The matrix-matrix kernel for Hopper. Weights are decoded into registers and are wgmma's A operand; activations are
// its B operand in shared memory. Blocks are persistent, and their copies run ahead across the ends of items.
//
// No warp is set aside for copying. Each refills its own weights in a stage as it leaves it, and the last to leave
// refills the activations. With few tokens a block has two teams of eight warps, each with stages of its own. They
// share an item if there are too few to go round.

#include <algorithm>

#include "backends/cuda/kernels/gemm_tile.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace wayra::cuda {

inline constexpr int kGroupSteps = 2;  // steps whose wgmmas are committed together

namespace {

constexpr int kMaxStages = 12;

struct Control {
  CopyBarrier barriers[kMaxStages];
  unsigned departures[kMaxStages];
};

// The slice that a warp will fetch next.
struct Fetch {
  int index;  // of its item
  int slice, end_slice;
  const std::byte* tiles[2];
  const std::byte* inputs;
  int slice_bytes, header_bytes;
};

struct Prepared {
  Fetch start, fetch;
  GemmItem item;  // the first, whose divisions would otherwise follow the wait
};

// With kAll it holds the layouts of every format.
template <int kTokens, bool kAll>
struct HopperGemm : GemmWork {
  static constexpr int kMaxTeams = kTokens <= 32 ? 2 : 1;
  static constexpr int kTeamThreads = kWarps * kWarp;
  static constexpr int kMaxThreads = kMaxTeams * kTeamThreads;
  static constexpr Release kRelease = Release::after_wait;
  static constexpr int kInputBytes = kTokens * kSliceColumns * 2;

  int teams;
  bool teams_share;
  int stages;  // of each team
  CachePolicy weight_policy;
  int slot_bytes;  // for one slice of one tile, with its header

  WAYRA_PORTABLE int stage_bytes() const { return kInputBytes + 2 * kWarps * slot_bytes; }
  WAYRA_PORTABLE int team_bytes() const { return round_up<int>(stages * stage_bytes() + sizeof(Control), 1024); }
  static WAYRA_DEVICE int team_of(int warp) { return kMaxTeams == 1 ? 0 : warp / kWarps; }
  WAYRA_DEVICE std::byte* inputs_of(int stage, int warp) const {
    return shared_memory() + team_of(warp) * team_bytes() + stage * kInputBytes;
  }
  WAYRA_DEVICE std::byte* weights_of(int stage, int warp) const {
    return inputs_of(stages, warp) + (stage * kWarps + warp % kWarps) * 2 * slot_bytes;
  }
  WAYRA_DEVICE Control& control(int warp) const { return at<Control>(inputs_of(0, warp) + stages * stage_bytes()); }

  WAYRA_DEVICE bool shares() const { return kMaxTeams > 1 && teams_share; }
  WAYRA_DEVICE int first_item(int warp) const { return blockIdx.x + (shares() ? 0 : team_of(warp) * gridDim.x); }
  WAYRA_DEVICE int item_step() const { return gridDim.x * (kMaxTeams > 1 ? teams : 1); }

  // Teams that share an item divide its slices.
  WAYRA_DEVICE GemmItem team_item(int index, int warp) const {
    GemmItem own = item(index, warp % kWarps);
    if (shares()) (team_of(warp) == 0 ? own.end_slice : own.first_slice) = (own.first_slice + own.end_slice + 1) / 2;
    return own;
  }

  // Leaves the whole sums with the first team. Teams share only a block's one item, so the stages are free.
  WAYRA_DEVICE void join_teams(int warp, float (&sums)[2][kTokens / 2]) const {
    float* passed = &at<float>(inputs_of(0, kWarps)) + threadIdx.x % kTeamThreads;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      if (team_of(warp) == 1) passed[i * kTeamThreads] = sums[i % 2][i / 2];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTokens; ++i) sums[i % 2][i / 2] += passed[i * kTeamThreads];
  }

  WAYRA_DEVICE Fetch fetch_at(int index, int warp) const {
    if (!exists(index)) return {.index = items()};
    const GemmItem next = team_item(index, warp);
    const TiledMatrix& matrix = linear.projections[next.projections[0]].matrix;
    return {index,
            next.first_slice,
            next.end_slice,
            {tile_address(next, 0), tile_address(next, 1)},
            input_address(next, 0),
            matrix.slice_bytes,
            matrix.header_bytes};
  }

  WAYRA_DEVICE bool is_pending(const Fetch& fetch) const { return fetch.slice < fetch.end_slice; }

  WAYRA_DEVICE void advance(Fetch& fetch, int warp) const {
    if (++fetch.slice == fetch.end_slice) fetch = fetch_at(fetch.index + item_step(), warp);
  }

  // An even slice comes with the header after it, and an odd one with the header before it.
  WAYRA_DEVICE void fetch_weights(const Fetch& fetch, int stage, int warp) const {
    CopyBarrier& barrier = control(warp).barriers[stage];
    const int bytes = fetch.slice_bytes + fetch.header_bytes;
    const int offset = fetch.slice * fetch.slice_bytes + (fetch.slice >> 1) * fetch.header_bytes;
    barrier.expect(2 * bytes);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      barrier.copy(weights_of(stage, warp) + side * slot_bytes, fetch.tiles[side] + offset, bytes, weight_policy);
    }
  }

  WAYRA_DEVICE void fetch_inputs(const Fetch& fetch, int stage, int warp) const {
    CopyBarrier& barrier = control(warp).barriers[stage];
    barrier.expect(kInputBytes);
    barrier.copy(inputs_of(stage, warp), fetch.inputs + fetch.slice * kInputBytes, kInputBytes, CachePolicy::normal);
  }

  WAYRA_DEVICE Prepared prepare() const {
    const int warp = warp_index();
    if (warp % kWarps == 0 && lane_index() < stages) {
      control(warp).barriers[lane_index()].init(kWarps + 1);
      control(warp).departures[lane_index()] = 0;
    }
    __syncthreads();
    const Fetch start = fetch_at(first_item(warp), warp);
    Fetch fetch = start;
    const GemmItem first = start.index < items() ? team_item(start.index, warp) : GemmItem{};
    if (start.index < items()) prefetch_row_scales(first);

    for (int stage = 0; stage < stages && is_pending(fetch); ++stage, advance(fetch, warp)) {
      if (elect_one()) fetch_weights(fetch, stage, warp);
    }
    return {start, fetch, first};
  }

  WAYRA_DEVICE void leave(int stage, Fetch& fetch, int warp) const {
    if (!is_pending(fetch)) return;
    __syncwarp();
    if (elect_one()) {
      const bool last = atomicAdd(&control(warp).departures[stage], 1) % kWarps == kWarps - 1;
      fetch_weights(fetch, stage, warp);
      if (last) fetch_inputs(fetch, stage, warp);
    }
    __syncwarp();
    ++fetch.slice;
  }

  template <class Layout>
  WAYRA_DEVICE void start_group(const typename Layout::Codes (&codes)[2], const typename Layout::Scales (&scales)[2],
                                int half, int first_step, uint64_t inputs, float (&sums)[2][kTokens / 2]) const {
    uint32_t a[2 * kGroupSteps][4];
#pragma unroll
    for (int i = 0; i < 2 * kGroupSteps; ++i) {
      Layout::decode(codes[i % 2], scales[i % 2], half, first_step + i / 2, a[i]);
      pin(a[i]);
    }
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 2 * kGroupSteps; ++i) {
      wgmma<kTokens>(sums[i % 2], a[i],
                     inputs + swizzled(kTokens, 0, 2 * (half * kHalfSteps + first_step + i / 2)) / 16);
    }
    wgmma_commit();
  }

  // Multiplies slices up to `end_slice`. One group of wgmmas is decoded while the one before it runs.
  template <class Layout>
  WAYRA_DEVICE void multiply(const std::byte* codebook, int slice, int end_slice, RingCursor& cursor, Fetch& fetch,
                             int warp, float (&sums)[2][kTokens / 2]) const {
    // Or the addresses of every layout would be worked out ahead, in registers that the sums need.
    const int lane = kAll ? opaque(lane_index()) : lane_index();
#pragma unroll 1
    for (; slice < end_slice; ++slice, cursor.advance(stages)) {
      const std::byte* slot = weights_of(cursor.slot, warp);
      const std::byte* own = slot + slice % 2 * Layout::kHeaderBytes;
      const std::byte* header = slot + (slice % 2 == 0 ? Layout::kSliceBytes : 0);
      const uint64_t inputs = panel_descriptor(inputs_of(cursor.slot, warp));
      control(warp).barriers[cursor.slot].wait(cursor.parity);
      pin(sums[0]), pin(sums[1]);
      const typename Layout::Scales scales[2] = {Layout::scales(own, header, lane),
                                                 Layout::scales(own + slot_bytes, header + slot_bytes, lane)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const typename Layout::Codes codes[2] = {Layout::codes(own, half, lane, codebook),
                                                 Layout::codes(own + slot_bytes, half, lane, codebook)};
#pragma unroll
        for (int step = 0; step < kHalfSteps; step += kGroupSteps) {
          if (half + step > 0) wgmma_wait<1>();
          start_group<Layout>(codes, scales, half, step, inputs, sums);
        }
      }
      // With wgmmas in flight across the loop's end, the assembler runs all of them one at a time. The other warpgroup
      // fills the gap.
      wgmma_wait<0>();
      pin(sums[0]), pin(sums[1]);
      leave(cursor.slot, fetch, warp);
    }
  }

  WAYRA_DEVICE void run(const Prepared& prepared) const {
    if constexpr (kCompiledWithWgmma) {
      Fetch fetch = prepared.fetch;
      const int warp = warp_index();
      // The first stages' inputs are fetched one by each warp.
      Fetch first = prepared.start;
      for (int stage = 0; stage < stages && is_pending(first); ++stage, advance(first, warp)) {
        if (stage % kWarps == warp % kWarps && elect_one()) fetch_inputs(first, stage, warp);
      }
      __syncwarp();
      RingCursor cursor;
      GemmItem own = prepared.item;
      for (int index = prepared.start.index; index < items();) {
        if (splits == 1) prefetch_residual<kTokens>(own);
        float sums[2][kTokens / 2] = {};
        // The fetches move to their next item out here, which keeps that arithmetic out of each format's loop.
        for (int slice = own.first_slice; slice < own.end_slice;) {
          const int end = is_pending(fetch) ? min(own.end_slice, slice + fetch.end_slice - fetch.slice) : own.end_slice;
          const TiledMatrix& matrix = linear.projections[own.projections[0]].matrix;
          visit_layout<kAll>(matrix.type, [&](auto layout) {
            multiply<decltype(layout)>(matrix.codebook, slice, end, cursor, fetch, warp, sums);
          });
          if (!is_pending(fetch) && fetch.index < items()) fetch = fetch_at(fetch.index + item_step(), warp);
          slice = end;
        }
        if (shares()) join_teams(warp, sums);
        if (!shares() || team_of(warp) == 0) store<kTokens>(kTokens <= 32 ? own : item(index, warp), sums);
        index += item_step();
        if (!exists(index)) break;
        own = team_item(index, warp);
        prefetch_row_scales(own);
      }
    }
  }
};

template <int kTokens, bool kAll = false>
Launch launch_with(const Gpu& gpu, const GemmWork& work) {
  HopperGemm<kTokens, kAll> kernel{work};
  for (int i = 0; i < work.linear.count; ++i) {
    const TiledMatrix& matrix = work.linear.projections[i].matrix;
    kernel.slot_bytes = std::max(kernel.slot_bytes, matrix.slice_bytes + matrix.header_bytes);
  }
  const auto stages_for = [&](int teams) {
    return std::min(kMaxStages, (gpu.block_shared_bytes / teams - 4096) / kernel.stage_bytes());
  };
  // With few tokens, decoding sets the pace, and one team's warps are too few to hide its latency. Sharing an item
  // changes the order of the sums.
  const bool few_items = kernel.items() <= gpu.multiprocessors;
  kernel.teams =
      stages_for(2) >= 2 && (few_items ? !gpu.deterministic : work.expert_tiles != nullptr) ? kernel.kMaxTeams : 1;
  kernel.teams_share = kernel.teams > 1 && few_items;
  kernel.stages = stages_for(kernel.teams);
  kernel.weight_policy = kernel.token_tiles == 1 || (work.expert_tiles != nullptr && kTokens <= 32)
                             ? CachePolicy::read_once
                             : CachePolicy::normal;
  return make_launch(gpu, kernel, std::min(kernel.items(), gpu.multiprocessors), kernel.teams * kernel.kTeamThreads,
                     kernel.teams * kernel.team_bytes());
}

}  // namespace

Launch hopper_gemm(const Gpu& gpu, const GemmArguments& arguments) {
  const GemmWork work(arguments);
  if (!work.linear.has_common_formats()) {
    return work.input.tile_tokens == 32 ? launch_with<32, true>(gpu, work) : launch_with<128, true>(gpu, work);
  }
  switch (work.input.tile_tokens) {
    case 16:
      return launch_with<16>(gpu, work);
    case 32:
      return launch_with<32>(gpu, work);
    case 64:
      return launch_with<64>(gpu, work);
    default:
      return launch_with<128>(gpu, work);
  }
}

}  // namespace wayra::cuda
