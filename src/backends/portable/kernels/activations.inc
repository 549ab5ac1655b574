// The functions of op::Unary and op::Binary, alike on every driver. Needs views.inc.
#include "backends/portable/kernels/activations.h"

FUNCTION float sigmoid_of(float x) { return 1.0f / (1.0f + exp(-x)); }
FUNCTION float hard_sigmoid_of(float x) { return bounded((x + 3.0f) / 6.0f, 0.0f, 1.0f); }

// e^x - 1. Near 0 the difference cancels, and the series converges fast; so too for the logarithm below.
FUNCTION float exp_less_one(float x) {
  const float series = x * (1.0f + x * (0.5f + x * (0.16666667f + x * (0.041666667f + x * 0.0083333333f))));
  return fabs(x) < 0.125f ? series : exp(x) - 1.0f;
}

FUNCTION float tanh_of(float x) {
  const float rise = exp_less_one(2.0f * bounded(x, -10.0f, 10.0f));
  return rise / (rise + 2.0f);
}

FUNCTION float softplus_of(float x) {
  const float t = exp(-fabs(x));
  const float series = t * (1.0f - t * (0.5f - t * (0.33333333f - t * (0.25f - t * 0.2f))));
  return (x > 0.0f ? x : 0.0f) + (t < 0.0625f ? series : log(1.0f + t));
}

// The normal distribution's, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
FUNCTION float normal_cdf(float x) {
  const float t = 1.0f / (1.0f + 0.2316419f * fabs(x));
  const float series = t * (0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f))));
  const float tail = 0.39894228f * series * exp(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

// x less whole turns, within [-pi, pi]. Whole turns fall off the top of an integer product with 1 / (2 pi), which is
// exact for any x and asks nothing of the driver's fma.
FUNCTION float reduced_angle(float x) {
  if (fabs(x) <= 3.14159f) return x;
  const uint bits = float_to_bits(x);
  const int shift = int(bits >> 23 & 255u) - 86;  // x = mantissa * 2^(shift - 64)
  if (shift == 255 - 86) return bits_to_float(0x7fc00000u);
  const u64 upper = shift < 64 ? 0ul : shift < 128 ? 0x28be60db9391054aul : 0x7f09d5f47d4d3770ul;
  const u64 lower = shift < 64 ? 0x28be60db9391054aul : shift < 128 ? 0x7f09d5f47d4d3770ul : 0x36d8a5664f10e410ul;
  const u64 window = upper << (shift & 63) | lower >> 1 >> (63 - (shift & 63));
  const float angle = float(int(uint((u64((bits & 0x7fffffu) | 0x800000u) * window) >> 32))) * 1.46291808e-9f;
  return x < 0.0f ? -angle : angle;
}

// `a` and `b` are the op's.
FUNCTION float activate(int kind, float a, float b, float x) {
  if (kind == kUnarySilu || kind == kUnaryGelu || kind == kUnaryGeluQuick || kind == kUnarySigmoid) {
    // 0.5 (1 + tanh(u)) is sigmoid(2u).
    const float slope = kind == kUnaryGelu        ? 1.5957691f + 0.071354816f * x * x
                        : kind == kUnaryGeluQuick ? 1.702f
                                                  : 1.0f;
    return (kind == kUnarySigmoid ? 1.0f : x) * sigmoid_of(slope * x);
  }
  if (kind == kUnaryScale) return a * x + b;
  if (kind == kUnaryGeluErf) return x * normal_cdf(x);
  if (kind == kUnaryTanh || kind == kUnarySoftCap) {
    const float cap = kind == kUnaryTanh ? 1.0f : a;
    return cap * tanh_of(x / cap);
  }
  if (kind == kUnarySin || kind == kUnaryCos) {
    const float angle = reduced_angle(x);
    return kind == kUnarySin ? sin(angle) : cos(angle);
  }
  if (kind == kUnaryRelu) return is_nan(x) || x >= 0.0f ? x : 0.0f;
  if (kind == kUnaryLeakyRelu) return x < 0.0f ? a * x : x;
  if (kind == kUnaryElu) return x < 0.0f ? exp_less_one(x) : x;
  if (kind == kUnaryHardsigmoid) return hard_sigmoid_of(x);
  if (kind == kUnaryHardswish) return x * hard_sigmoid_of(x);
  if (kind == kUnarySoftplus) return softplus_of(x);
  if (kind == kUnaryExp) return exp(x);
  if (kind == kUnaryLog) return log(x);
  if (kind == kUnarySqr) return x * x;
  if (kind == kUnarySqrt) return sqrt(x);
  if (kind == kUnaryAbs) return fabs(x);
  if (kind == kUnaryNeg) return -x;
  if (kind == kUnaryClamp) return bounded(x, a, b);
  return x > 0.0f ? 1.0f : kind == kUnarySgn && x < 0.0f ? -1.0f : 0.0f;
}

FUNCTION float clamped_swiglu(float gate, float up) {
  const float g = gate > 7.0f ? 7.0f : gate;
  return g * sigmoid_of(1.702f * g) * (bounded(up, -7.0f, 7.0f) + 1.0f);
}

FUNCTION float combine(int kind, float a, float b) {
  if (kind == kBinaryAdd) return a + b;
  if (kind == kBinaryMul) return a * b;
  if (kind == kBinarySub) return a - b;
  return kind == kBinaryDiv ? a / b : clamped_swiglu(a, b);
}
