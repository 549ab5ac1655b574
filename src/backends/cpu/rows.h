#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "device/program.h"
#include "graph/sampling.h"

// Vector kernels on one dense row of any length.
namespace wayra::cpu {

// Of those compiled, the best that this processor has: "AVX2".
const char* instruction_set();

// `y` may be `x`. A weight with no buffer leaves the row unscaled.
void normalize(const step::ScaledNorm& norm, const float* x, int64_t count, float* y);

// activation(values + bias) * (gated + gated_bias) + residual, without the parts that are null. A gate with no
// activation is Binary's clamped_swiglu.
struct Epilogue {
  const float* values = nullptr;
  const float* bias = nullptr;
  std::optional<op::Unary::Kind> activation;
  const float* gated = nullptr;
  const float* gated_bias = nullptr;
  const float* residual = nullptr;
};

void apply_epilogue(const Epilogue& epilogue, int64_t count, float* y);

// y += factor * x
void add_scaled(const float* x, float factor, int64_t count, float* y);

// Saturates at the largest finite value; NaN stays NaN.
void narrow_to_f16(const float* x, int64_t count, uint16_t* y);

// One row of op::Sample.
int32_t sample_logits(const float* logits, int64_t count, const SampleSettings& settings);

// Reads whole pages as fast as one thread can.
int32_t sum_words(const int32_t* words, size_t count);

}  // namespace wayra::cpu
