#include "backends/cpu/delta.h"

#include <cmath>

#include "backends/cpu/prefetch.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/delta.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kSlab = DeltaState::kSlab;

constexpr int64_t kKeysInStep = 16;  // of the prefetcher

// Two vectors of columns, or what is left of them, in each row of a state.
template <bool kWhole>
struct Columns {
  Part<kWhole> halves[2];

  HWY_INLINE void load(const float* row, Floats (&pair)[2]) const {
    for (int half = 0; half < 2; ++half) pair[half] = halves[half].load(row);
  }
  HWY_INLINE void store(const Floats (&pair)[2], float* row) const {
    for (int half = 0; half < 2; ++half) halves[half].store(pair[half], row);
  }
};

struct StateRows {
  float* data;
  int64_t stride;
};

// The tokens of one call, ready for use.
struct Block {
  std::span<const DeltaToken> tokens;
  const float *q, *k;  // [token][key]
  const float* decays;
};

void scale_to_length(const float* x, int64_t count, float epsilon, float length, float* y) {
  const Floats factor = hn::Set(kF32, length / std::sqrt(sum_squares(x, count) + epsilon));
  for_each_part(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(x), factor), y); });
}

// One pass over the columns for each token: it updates them, and meets both its query and the next token's key.
template <bool kWhole>
void advance_columns(const DeltaState& state, int64_t first, Block block, float* save, Prefetcher& ahead) {
  const int64_t keys = state.key_size;
  const auto part = [left = state.value_size - first](int64_t start) {
    return Part<kWhole>{start, static_cast<size_t>(std::clamp<int64_t>(left - start, 0, kLanes))};
  };
  const Columns<kWhole> columns{{part(0), part(kLanes)}};
  const StateRows own{state.memory + first / kSlab * keys * kSlab + first % kSlab, kSlab};
  StateRows from = state.dense ? StateRows{const_cast<float*>(state.dense) + first, state.value_size} : own;

  Floats recalled[2] = {hn::Zero(kF32), hn::Zero(kF32)};  // S' k
  for (int64_t i = 0; i < keys; ++i) {
    if (i % kKeysInStep == 0) ahead.step();
    Floats values[2];
    columns.load(from.data + i * from.stride, values);
    for (int half = 0; half < 2; ++half)
      recalled[half] = hn::MulAdd(values[half], hn::Set(kF32, block.k[i]), recalled[half]);
  }
  for (const DeltaToken& token : block.tokens) {
    const bool last = &token == &block.tokens.back();
    const float* next_k = last ? block.k : block.k + keys;
    const StateRows to = last && save ? StateRows{save + first, state.value_size} : own;
    const Floats decay = hn::Set(kF32, *block.decays++);
    Floats change[2], output[2];
    columns.load(token.v + first, change);
    for (int half = 0; half < 2; ++half) {
      change[half] = hn::Mul(hn::NegMulAdd(recalled[half], decay, change[half]), hn::Set(kF32, token.beta));
      recalled[half] = output[half] = hn::Zero(kF32);
    }
    for (int64_t i = 0; i < keys; ++i) {
      const Floats factors[3] = {hn::Set(kF32, block.k[i]), hn::Set(kF32, block.q[i]), hn::Set(kF32, next_k[i])};
      Floats values[2];
      columns.load(from.data + i * from.stride, values);
      for (int half = 0; half < 2; ++half) {
        values[half] = hn::MulAdd(values[half], decay, hn::Mul(change[half], factors[0]));
        output[half] = hn::MulAdd(values[half], factors[1], output[half]);
        recalled[half] = hn::MulAdd(values[half], factors[2], recalled[half]);
      }
      columns.store(values, to.data + i * to.stride);
    }
    columns.store(output, token.output + first);
    from = to;
    block.q += keys;
    block.k = next_k;
  }
}

}  // namespace

void convolve(std::span<const float* const> rows, const float* taps, int64_t channels, bool activated, float* y) {
  for_each_part(channels, [=](auto part) HWY_ATTR {
    Floats sum = hn::Zero(kF32);
    for (size_t i = 0; i < rows.size(); ++i) sum = hn::MulAdd(part.load(rows[i]), part.load(taps + i * channels), sum);
    part.store(activated ? activate(op::Unary::Kind::silu, sum) : sum, y);
  });
}

void advance_state(DeltaState& state, std::span<const DeltaToken> tokens, float* save, const float* next) {
  const int64_t keys = state.key_size;
  float* q = state.memory + state.state_floats();
  float* k = q + kDeltaTokens * keys;
  float decays[kDeltaTokens];
  for (size_t i = 0; i < tokens.size(); ++i) {
    scale_to_length(tokens[i].q, keys, state.epsilon, 1 / std::sqrt(static_cast<float>(keys)), q + i * keys);
    scale_to_length(tokens[i].k, keys, state.epsilon, 1, k + i * keys);
    // A smaller decay leaves nothing that matters, but would make subnormal numbers, which are slow.
    decays[i] = tokens[i].log_decay < -64 ? 0 : std::exp(tokens[i].log_decay);
  }
  Prefetcher ahead(next, next ? keys * state.value_size * sizeof(float) : 0,
                   ceil_div(keys, kKeysInStep) * ceil_div<int64_t>(state.value_size, 2 * kLanes));
  for (int64_t first = 0; first < state.value_size; first += 2 * kLanes) {
    const bool whole = first + 2 * kLanes <= state.value_size;
    (whole ? advance_columns<true> : advance_columns<false>)(state, first, {tokens, q, k, decays}, save, ahead);
  }
  state.dense = save;
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(advance_state);

void convolve(std::span<const float* const> rows, const float* taps, int64_t channels, bool activated, float* y) {
  HWY_DYNAMIC_DISPATCH(convolve)(rows, taps, channels, activated, y);
}

void advance_state(DeltaState& state, std::span<const DeltaToken> tokens, float* save, const float* next) {
  HWY_DYNAMIC_DISPATCH(advance_state)(state, tokens, save, next);
}

}  // namespace wayra::cpu
#endif
