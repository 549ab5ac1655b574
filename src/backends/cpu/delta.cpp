#include "backends/cpu/delta.h"

#include <cmath>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/delta.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kSlab = DeltaState::kSlab;

// Two vectors of a state's columns, or what is left of them.
struct Columns {
  Columns(const DeltaState& state, int64_t first_column)
      : keys(state.key_size),
        first(first_column),
        count(std::min<int64_t>(2 * kLanes, state.value_size - first)),
        data(state.memory + first / kSlab * keys * kSlab + first % kSlab) {}

  int64_t keys, first, count;
  float* data;

  // Between the two vectors and their places in a dense row of values.
  HWY_INLINE void read(const float* row, Floats (&pair)[2]) const {
    HWY_ALIGN float padded[2 * kLanes];
    row += first;
    if (count < 2 * kLanes) {
      std::fill(std::copy_n(row, count, padded), padded + 2 * kLanes, 0.0F);
      row = padded;
    }
    for (int half = 0; half < 2; ++half) pair[half] = hn::LoadU(kF32, row + half * kLanes);
  }

  HWY_INLINE void write(const Floats (&pair)[2], float* row) const {
    HWY_ALIGN float padded[2 * kLanes];
    float* place = count < 2 * kLanes ? padded : row + first;
    for (int half = 0; half < 2; ++half) hn::StoreU(pair[half], kF32, place + half * kLanes);
    if (count < 2 * kLanes) std::copy_n(padded, count, row + first);
  }

  HWY_INLINE Floats get(int64_t key, int half) const { return hn::Load(kF32, data + key * kSlab + half * kLanes); }
  HWY_INLINE void set(int64_t key, int half, Floats value) const {
    hn::Store(value, kF32, data + key * kSlab + half * kLanes);
  }
};

void scale_to_length(const float* x, int64_t count, float epsilon, float length, float* y) {
  const Floats factor = hn::Set(kF32, length / std::sqrt(sum_squares(x, count) + epsilon));
  for_each_part(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(x), factor), y); });
}

// One pass over the columns for each token: it updates them, and meets both its query and the next token's key.
void advance_columns(const Columns columns, int64_t value_size, std::span<const DeltaToken> tokens, const float* q,
                     const float* k, const float* decays) {
  Floats recalled[2] = {hn::Zero(kF32), hn::Zero(kF32)};  // S' k
  for (int64_t i = 0; i < columns.keys; ++i) {
    for (int half = 0; half < 2; ++half) {
      recalled[half] = hn::MulAdd(columns.get(i, half), hn::Set(kF32, k[i]), recalled[half]);
    }
  }
  for (const DeltaToken& token : tokens) {
    const float* next_k = &token == &tokens.back() ? k : k + columns.keys;
    const Floats decay = hn::Set(kF32, *decays++);
    Floats change[2], output[2];
    columns.read(token.v, change);
    for (int half = 0; half < 2; ++half) {
      change[half] = hn::Mul(hn::NegMulAdd(recalled[half], decay, change[half]), hn::Set(kF32, token.beta));
      recalled[half] = output[half] = hn::Zero(kF32);
    }
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < columns.keys; ++i) {
      const Floats factors[3] = {hn::Set(kF32, k[i]), hn::Set(kF32, q[i]), hn::Set(kF32, next_k[i])};
      for (int half = 0; half < 2; ++half) {
        const Floats value = hn::MulAdd(columns.get(i, half), decay, hn::Mul(change[half], factors[0]));
        columns.set(i, half, value);
        output[half] = hn::MulAdd(value, factors[1], output[half]);
        recalled[half] = hn::MulAdd(value, factors[2], recalled[half]);
      }
    }
    columns.write(output, token.output);
    for (int64_t i = 0; token.save && i < columns.keys; ++i) {
      columns.write({columns.get(i, 0), columns.get(i, 1)}, token.save + i * value_size);
    }
    q += columns.keys;
    k = next_k;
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

void load_state(const DeltaState& state, const float* saved) {
  if (saved == nullptr) return void(std::fill_n(state.memory, state.state_floats(), 0.0F));
  for (int64_t key = 0; key < state.key_size; ++key) {
    for (int64_t first = 0; first < state.value_size; first += 2 * kLanes) {
      const Columns columns(state, first);
      Floats pair[2];
      columns.read(saved + key * state.value_size, pair);
      for (int half = 0; half < 2; ++half) columns.set(key, half, pair[half]);
    }
  }
}

void advance_state(const DeltaState& state, std::span<const DeltaToken> tokens) {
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
  for (int64_t first = 0; first < state.value_size; first += 2 * kLanes) {
    advance_columns(Columns(state, first), state.value_size, tokens, q, k, decays);
  }
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(load_state);
HWY_EXPORT(advance_state);

void convolve(std::span<const float* const> rows, const float* taps, int64_t channels, bool activated, float* y) {
  HWY_DYNAMIC_DISPATCH(convolve)(rows, taps, channels, activated, y);
}

void load_state(const DeltaState& state, const float* saved) { HWY_DYNAMIC_DISPATCH(load_state)(state, saved); }

void advance_state(const DeltaState& state, std::span<const DeltaToken> tokens) {
  HWY_DYNAMIC_DISPATCH(advance_state)(state, tokens);
}

}  // namespace wayra::cpu
#endif
