#pragma once

// The kernels that carry out step::Linear. Few rows take one matrix-vector kernel (matvec.h). More are packed into f16,
// multiplied by a matrix-matrix kernel, and, if that split the columns among blocks, summed by a row kernel that can
// pack the result for the next step.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cuda/launch.h"
#include "backends/cuda/weight.h"

namespace wayra::cuda {

inline constexpr int kMaxProjections = 3;

inline bool is_float4_aligned(const float* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

// x / (1 + 2^(x * p(x^2))), for the polynomial p with these terms.
struct Activation {
  static constexpr int kTerms = 5;
  static constexpr float kSettledSquare = 36;  // beyond this p stays as it is

  float terms[kTerms] = {};
  bool clamped = false;  // as Binary's clamped_swiglu
};

struct RowNorm {
  const float* weight = nullptr;  // null for none
  const float* bias = nullptr;
  float epsilon = 0;
  bool centered = false;
};

// A step::Linear with its addresses resolved.
struct LinearArguments {
  struct Projection {
    TiledMatrix matrix;
    const float* bias = nullptr;
    float* output = nullptr;
  };

  const float* input = nullptr;
  int tokens = 0;
  RowNorm norm;
  Projection projections[kMaxProjections];
  int count = 0;
  bool activated = false;
  Activation activation;
  const float* residual = nullptr;

  WAYRA_PORTABLE int columns() const { return projections[0].matrix.columns; }
  WAYRA_PORTABLE bool gated() const { return activated && count == 2; }
  WAYRA_PORTABLE int outputs() const { return gated() ? 1 : count; }

  // See GemmArguments.
  bool can_pack_output() const {
    return gated() && !activation.clamped && projections[0].bias == nullptr && projections[1].bias == nullptr;
  }

  bool has_common_formats() const {
    return std::all_of(projections, projections + count,
                       [](const Projection& own) { return is_common(own.matrix.type); });
  }

  // Of the projections before `end`.
  WAYRA_PORTABLE int rows_before(int end) const {
    int rows = 0;
    for (int i = 0; i < end; ++i) rows += projections[i].matrix.rows;
    return rows;
  }
};

// Activations as the matrix-matrix kernels copy them to shared memory: f16, a slice of a tile of tokens at a time.
struct PackedRows {
  struct Token {
    float scale;    // undoes the power of two that the token was stored with
    float squares;  // the square of its length, where a row kernel packed it
  };

  std::byte* data = nullptr;
  Token* tokens = nullptr;  // null where every scale is 1
  int tile_tokens = 0;
  int slices = 0;

  WAYRA_PORTABLE int slice_bytes() const { return tile_tokens * kSliceColumns * 2; }
};

// A tile of tokens that share an expert. Tiles that are in use come first.
struct ExpertTile {
  int expert;
  int tokens;  // 0 if not in use
};

struct GemmPlan {
  int tile_tokens = 0;
  int splits = 1;  // of the columns; above 1 the kernel leaves partial sums for finish_rows
};

// Items of a matrix-matrix product that it takes to cover the rows of the outputs before `end`.
int gemm_row_groups(const LinearArguments& linear, int end);

GemmPlan plan_gemm(const Gpu& gpu, const LinearArguments& linear, Phase phase);

// The tile of tokens for products with experts that have `tokens` each, on average.
int expert_tile_tokens(const Gpu& gpu, const LinearArguments& linear, double tokens);

// `partials` is [splits][tokens][rows of all projections]. An unsplit gated step without biases, whose input has its
// `squares`, can write `packed_output` in place of its F32 output.
struct GemmArguments {
  LinearArguments linear;
  PackedRows input;
  int splits = 1;
  float* partials = nullptr;
  PackedRows packed_output;
  const ExpertTile* expert_tiles = nullptr;  // if so, each matrix and bias is the first of a stack
};

Launch hopper_gemm(const Gpu& gpu, const GemmArguments& arguments);
Launch baseline_gemm(const Gpu& gpu, const GemmArguments& arguments);

// The rows of a product with experts that belong to each token.
struct ExpertRows {
  const int32_t* rows = nullptr;  // [token][count], or -1 for no row; null where a token is its own row
  int count = 1;
};

// The norm and the place for a step's input.
struct PackTarget {
  RowNorm norm;
  PackedRows rows;  // no data for none
  ExpertRows copies;
};

Launch pack_rows(const Gpu& gpu, const LinearArguments& linear, const PackTarget& target);

// What a product leaves to be summed: GemmArguments::partials, or the outputs of each token's experts.
struct Partials {
  const float* values = nullptr;
  int count = 0;
  const int32_t* expert_rows = nullptr;  // as in ExpertRows
  const float* weights = nullptr;        // of those rows; null for ones
};

// Sums partials and applies the epilogue. A step with one output can also pack it.
Launch finish_rows(const Gpu& gpu, const LinearArguments& linear, const Partials& partials, const PackTarget& target);

inline void declare_weights(Traffic& traffic, const LinearArguments& linear) {
  traffic.role = Traffic::Role::product;
  for (int side = 0; side < (linear.gated() ? 2 : 1); ++side) {
    traffic.weights[side] = linear.projections[side].matrix.data;
    traffic.weight_bytes += linear.projections[side].matrix.bytes();
    traffic.weight_count += size_t{1} * linear.projections[side].matrix.rows * linear.columns();
  }
}

}  // namespace wayra::cuda
