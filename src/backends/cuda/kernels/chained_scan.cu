// CumSum of long rows in one pass over memory. Blocks take tickets as they start, and wait only for blocks with earlier
// tickets, which must be running. A block sums one tile, and scans the tile that was summed `lag` tickets before: that
// is still in the L2 cache, and the sums before it have been posted. Sums are added in a fixed order, so the bits
// repeat.

#include "backends/cuda/general.h"
#include "backends/cuda/kernels/block_reduce.cuh"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/portable/preludes/cuda.cuh"

namespace wayra::portable {
namespace {

struct Scanning {
  // clang-format off: each library builds on those before it
#include "backends/portable/kernels/views.inc"
#include "backends/portable/kernels/pieces.inc"
#include "backends/portable/kernels/reduce.inc"
#include "backends/portable/kernels/teams.inc"
#include "backends/portable/kernels/scan.inc"
  // clang-format on
};

}  // namespace
}  // namespace wayra::portable

namespace wayra::cuda {
namespace {

using Piece = portable::Scanning::Piece;
using Seat = portable::Scanning::Seat;

constexpr uint32_t kUnposted = ~0U;  // a NaN that no addition gives
constexpr int kRunTiles = ChainedScan::kRunTiles;

WAYRA_DEVICE void post_sum(uint32_t* word, float sum) {
  if (threadIdx.x == 0) *static_cast<volatile uint32_t*>(word) = __float_as_uint(sum);
}

WAYRA_DEVICE float await_sum(const volatile uint32_t* word) {
  uint32_t bits = *word;
  while (bits == kUnposted) bits = *word;
  return __uint_as_float(bits);
}

struct Chained : KernelDefaults {
  static constexpr int kMaxThreads = 1 << ChainedScan::kShift;
  static constexpr int kBlocksPerMultiprocessor = 5;

  ChainedScan scan;
  int lag;

  WAYRA_DEVICE uint32_t* tile_sums() const { return scan.state + 1; }
  WAYRA_DEVICE uint32_t* run_sums(int64_t row) const { return tile_sums() + scan.tiles() + row * scan.runs_in_row(); }

  WAYRA_DEVICE int take_ticket() const {
    __shared__ uint32_t ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(scan.state, 1) + 1;
    __syncthreads();
    return ticket;
  }

  // If `tile` ends a run.
  WAYRA_DEVICE void sum_run(int64_t tile) const {
    if (tile < 0 || tile >= scan.tiles()) return;
    const int64_t row = portable::Scanning().quotient(tile, scan.walk.parts);
    const int64_t part = tile - row * scan.walk.parts;
    if (part % kRunTiles != kRunTiles - 1) return;
    const float sum = threadIdx.x < kRunTiles ? await_sum(tile_sums() + tile - threadIdx.x) : 0;
    post_sum(run_sums(row) + part / kRunTiles, block_sum(sum));
  }

  // Some threads take the tiles of its own run, and the others the runs before.
  WAYRA_DEVICE float sum_before(int64_t tile, int64_t row, int64_t part) const {
    const int thread = threadIdx.x;
    float sum = thread < part % kRunTiles ? await_sum(tile_sums() + tile - 1 - thread) : 0;
    for (int run = thread - kRunTiles; run >= 0 && run < part / kRunTiles; run += kMaxThreads - kRunTiles) {
      sum += await_sum(run_sums(row) + run);
    }
    return block_sum(sum);
  }

  // Calls visit(address, j) for each run of this thread's piece of a tile.
  template <class Visitor>
  static WAYRA_DEVICE void for_each_run(const portable::PlainView& view, const Seat& seat, const Visitor& visit) {
    portable::Scanning body;
    const auto row = body.row_of(view, seat);
    const int64_t start = seat.part * ChainedScan::kTileElements;
    float* tile = reinterpret_cast<float*>(row.data.bits) + start;
#pragma unroll
    for (int j = 0; j < portable::kPieceFours; ++j) {
      const int offset = body.run_offset(seat, j);
      if (offset < body.elements_left(row, start)) visit(reinterpret_cast<float4*>(tile + offset), j);
    }
  }

  // What is touched for the last time is marked to leave the L2 cache first.
  WAYRA_DEVICE Piece load(const Seat& seat, bool last) const {
    Piece piece = portable::Scanning().filled_piece(0);
    for_each_run(scan.x, seat, [&](const float4* address, int j) {
      const float4 v = last ? __ldcs(address) : __ldcg(address);
      piece.runs[j] = {v.x, v.y, v.z, v.w};
    });
    return piece;
  }

  WAYRA_DEVICE void run() const {
    portable::Scanning body;
    portable::PlainWalk walk = scan.walk;
    walk.shift = ChainedScan::kShift;  // as a constant
    const int ticket = take_ticket();
    const int tile = ticket >= lag ? ticket - lag : static_cast<int>(scan.tiles());
    const Seat ahead = body.seat_of_task(walk, ticket);
    const Seat seat = body.seat_of_task(walk, tile);
    const Piece summed = load(ahead, false);
    const Piece piece = load(seat, true);

    if (ahead.busy) post_sum(tile_sums() + ticket, block_sum(body.piece_sum(summed)));
    sum_run(ticket - lag / 2);
    if (!seat.busy) return;
    const Piece sums = body.scan_stretch(piece, seat, reinterpret_cast<portable::Shared>(shared_memory())).sums;
    const Piece result = body.shifted_piece(sums, sum_before(tile, seat.row, seat.part));
    for_each_run(scan.result, seat, [&](float4* address, int j) {
      const auto [x, y, z, w] = result.runs[j];
      __stcs(address, {x, y, z, w});
    });
  }
};

}  // namespace

Launch chained_scan(const Gpu& gpu, const ChainedScan& scan) {
  const int lag = Chained::kBlocksPerMultiprocessor * gpu.multiprocessors;
  Launch launch = make_launch(gpu, Chained{{}, scan, lag}, static_cast<unsigned>(scan.tiles() + lag),
                              Chained::kMaxThreads, sizeof(float) * Chained::kMaxThreads);
  // Loads in flight need room in the L1 cache, and no other kernel has to run beside this one.
  check(cudaFuncSetAttribute(launch.function, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutDefault),
        "loading a kernel");
  return launch;
}

}  // namespace wayra::cuda
