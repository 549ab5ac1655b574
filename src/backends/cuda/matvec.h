#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cuda/linear.h"

namespace wayra::cuda {

// Two blocks of one kernel on a multiprocessor would take twice as long as the rest, but the next kernel's block should
// fit beside this one's. So kernels take turns at using more than half of the registers, or of the shared memory.
enum class Footprint : uint8_t { registers, shared_memory };

// How the matrix-vector kernel divides a step among blocks and warps, and lays out shared memory.
struct MatvecPlan {
  static constexpr int kMaxTokens = 8;  // the width of one mma
  static constexpr int kMaxWarps = 20;
  static constexpr int kMaxDepth = 4;
  static constexpr int kBarrierBytes = 16;
  static constexpr int kSumsStart = kMaxTokens * sizeof(float);  // in shared memory, after each token's sum of squares

  // One token's chunk of the input. Its size puts adjacent tokens in different banks.
  struct InputChunk {
    uint4 pieces[8][4];  // eight f16 values of each run
    float scale, squares;
    float padding[14];
  };

  // Of one output. A group is the blocks that share tiles.
  struct Share {
    int first_group = 0;
    int warps = 0;  // that stream each of its projections
    int depth = 0;  // chunks in a warp's ring
  };

  LinearArguments linear;
  Share shares[kMaxProjections];
  int tiles = 0;                   // of a group
  int parts = 1, part_chunks = 0;  // of the columns
  int block_outputs = 0;           // at most
  int inputs_start = 0, rings_start = 0;
  int release_lead = 0;   // chunks before its last at which a warp lets the next kernel start
  int cached_chunks = 0;  // that a warp brings into the L2 cache beyond its ring
  int blocks = 0, warps = 0, shared_bytes = 0;

  size_t mailbox_bytes() const { return parts == 1 ? 0 : size_t{16} * blocks * block_outputs; }
};

// Nothing if the step is not for this kernel.
std::optional<MatvecPlan> plan_matvec(const Gpu& gpu, const LinearArguments& linear, Footprint footprint);

Launch matvec(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes);

}  // namespace wayra::cuda
