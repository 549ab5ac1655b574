#pragma once

#include <string>
#include <vector>

#include "backends/case.h"

// Graphs that the planner makes into each kind of fused step.
namespace wayra::harness {

enum class Prologue : uint8_t { none, rms, centered };  // the last with a bias
enum class Epilogue : uint8_t { none, gelu, gelu_erf, tanh, silu, gated_silu, gated_gelu, residual };

struct LinearForm {
  struct Matrix {
    Type type;
    int64_t n;
  };

  std::vector<Matrix> matrices;
  Prologue prologue = Prologue::none;
  Epilogue epilogue = Epilogue::none;
  bool bias = false;

  std::string describe() const;
  double tolerance() const;

  // The residual is random unless one is given.
  std::vector<Tensor> apply(Case& c, const Tensor& x, const Tensor* residual = nullptr) const;
};

struct AttentionForm {
  struct Sequence {
    int cached;  // tokens before this step
    int added;
  };

  std::vector<Sequence> sequences;
  int head_size = 128, heads = 4, cache_heads = 1;
  Type cache = Type::F16;
  int rope_pairs = -1;  // -1 turns the whole head; 0 is no RoPE
  op::Rope::Pairing pairing = op::Rope::Pairing::adjacent;
  bool head_norms = false;
  int window = 0;
  bool causal = true;
  float cached_values_mean = 0, cached_values_spread = 1;

  std::string describe() const;
  int64_t tokens() const;

  // q, k and v are [head size * their heads, tokens]. Makes caches with shuffled pages and NaN in every unused slot,
  // and checks them to `cache_tolerance`.
  Tensor apply(Case& c, const Tensor& q, const Tensor& k, const Tensor& v, double cache_tolerance) const;
};

}  // namespace wayra::harness
