#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cuda/linear.h"
#include "backends/cuda/mailbox.h"
#include "backends/cuda/routing.h"

namespace wayra::cuda {

// Two blocks of one kernel on a multiprocessor would take twice as long as the rest, but the next kernel's block should
// fit beside this one's. So kernels take turns at using more than half of the registers, or of the shared memory.
enum class Footprint : uint8_t { registers, shared_memory };

// Makes each matrix and bias the first of a stack, and the product one of single rows. A slot is a token's use of an
// expert; slots are numbered token by token.
struct ExpertSlots {
  static constexpr int kMaxCount = 256;

  int count = 0;  // 0 for a product without experts
  int experts = 0;
  const int32_t* ids = nullptr;  // of each slot; null to take the experts in turn
  bool is_first = false;         // to use its ids or router, so it must wait for them
  bool weighs = false;           // by its router
  int pause = 0;  // nanoseconds for which it lets the product before, which has the same router, fetch first
  int slots_per_input = 1;
  int slots_per_output = 1;        // whose products are summed
  const float* weights = nullptr;  // of each slot, in that sum
  Router router;                   // if it has logits, it gives the ids
  int input_stride = 0, output_stride = 0;
};

// How the matrix-vector kernel divides a step among blocks and warps, and lays out shared memory.
struct MatvecPlan {
  static constexpr int kMaxTokens = 8;  // the width of one mma
  static constexpr int kMaxWarps = 20;
  static constexpr int kMaxDepth = 4;
  static constexpr int kBarrierBytes = 16;
  static constexpr int kMaxTiles = 80;  // in a block
  // Shared memory begins with each token's sum of squares, where the block's outputs go, what its warps compute, and
  // the span of each tile's sums.
  static constexpr int kTargetStart = kMaxTokens * sizeof(float);
  static constexpr int kWarpsStart = kTargetStart + 48;
  static constexpr int kWarpBytes = 80;
  static constexpr int kSpansStart = kWarpsStart + kMaxWarps * kWarpBytes;
  static constexpr int kSumsStart = kSpansStart + kMaxTiles * sizeof(int2);

  // Of the two projections of a gated step.
  struct alignas(16) Row {
    float scales[2], biases[2];
  };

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
  ExpertSlots slots;
  Share shares[kMaxProjections];
  int tiles = 0;                   // of a group
  int parts = 1, part_chunks = 0;  // of the columns; with experts a part is a slot, and has all chunks
  int output_rows = 1;             // that a thread finishes together: 1 or 4
  int block_outputs = 0;           // at most, in units of output_rows
  int letters = 1;                 // that a part posts for each
  int token_reciprocal = 0;        // 2^16 / tokens, rounded up
  int slot_reciprocal = 0;         // the same for slots_per_input
  float inverse_columns = 0;
  int rows_start = 0, residuals_start = 0, inputs_start = 0, codebook_start = 0, rings_start = 0;

  int groups = 0, layers = 1;  // of the grid; with experts a layer is a row of the output
  int warps = 0, shared_bytes = 0;

  WAYRA_PORTABLE int block_readers() const { return round_up(block_outputs, kLetterStride); }

  size_t mailbox_bytes() const {
    return cuda::mailbox_bytes(size_t{1} * layers * groups * block_readers(), (parts - 1) * letters);
  }
};

// Nothing if the step is not for this kernel.
std::optional<MatvecPlan> plan_matvec(const Gpu& gpu, const LinearArguments& linear, Footprint footprint,
                                      const ExpertSlots& slots = {});

// Adds idle blocks until every multiprocessor has one. An empty one would get two blocks of the next kernel.
void fill_gpu(const Gpu& gpu, MatvecPlan& plan);

void declare_traffic(Traffic& traffic, const MatvecPlan& plan);

Launch matvec(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes);

}  // namespace wayra::cuda
