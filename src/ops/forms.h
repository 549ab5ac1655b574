#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/catalog.h"

// Graphs that the planner makes into each kind of fused step.
namespace wayra::harness {

struct Batch {
  Phase phase;
  int tokens;
};

// Between them they reach each kernel for products.
inline constexpr std::array<Batch, 9> kBatches{{{Phase::decode, 1},
                                                {Phase::decode, 3},
                                                {Phase::decode, 8},
                                                {Phase::decode, 13},
                                                {Phase::decode, 64},
                                                {Phase::prefill, 1},
                                                {Phase::prefill, 13},
                                                {Phase::prefill, 64},
                                                {Phase::prefill, 200}}};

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
  int value_size = 0;  // if not the head size
  std::optional<Type> value_cache;
  bool values_in_keys = false;  // the value cache is the start of each row of the key cache
  bool sinks = false;
  float soft_cap = 0;
  bool value_norm = false;
  bool borrower = false;  // the result is that of a second layer, which only reads the caches
  bool latent = false;    // with values_in_keys: RoPE turns what follows the values, which in the keys are normed

  std::string describe() const;
  int64_t tokens() const;
  int64_t value_length() const { return value_size != 0 ? value_size : head_size; }
  double tolerance() const;

  // q, k and v are [head size * their heads, tokens]. Makes caches with shuffled pages and NaN in every slot that
  // must not be read, and checks them to `cache_tolerance` or their own rounding.
  Tensor apply(Case& c, const Tensor& q, const Tensor& k, const Tensor& v, double cache_tolerance) const;
};

struct ExpertsForm {
  enum class Routing : uint8_t {
    router,
    lopsided,  // a quantized router, whose bias sends every token to the same experts
    given,
    among_all,  // the softmax comes before the choice
    rescaled,   // the router has a norm of its own, and factors on its weights
  };

  Type up, down;
  int64_t width = 256, hidden = 256, experts = 6, used = 2;
  Routing routing = Routing::router;
  Prologue prologue = Prologue::rms;
  std::optional<op::Unary::Kind> gating = op::Unary::Kind::silu;  // as step::Experts' activation
  bool bias = false;
  bool residual = true;

  std::string describe() const;
  double tolerance() const;
  Tensor apply(Case& c, const Tensor& x) const;
};

// Every third sequence, from the second on, starts from zeros. Slots that none loads hold NaN.
struct RecurrenceForm {
  enum class Saving : uint8_t { in_place, elsewhere, every_row, never };

  std::vector<int> lengths;
  Saving saving = Saving::in_place;

  std::string describe() const;
  int64_t tokens() const;
  Recurrence<Tensor> indices(Case& c) const;
  Tensor states(Case& c, Shape shape, int slot_axis, const View& view = kDense) const;
};

struct DeltaNetForm {
  static constexpr double kTolerance =
      5e-4;  // a kernel may take tokens a chunk at a time, and so sum in quite another way

  int64_t key_size, value_size, key_heads, heads;
  bool tiled;

  std::string describe() const;
  int64_t input_width() const { return 2 * (key_size * key_heads + value_size * heads + heads); }

  // `x` holds what is mixed, the gate, the decay and beta, side by side. Checks the states.
  Tensor apply(Case& c, const Tensor& x, const RecurrenceForm& batch) const;
};

}  // namespace wayra::harness
