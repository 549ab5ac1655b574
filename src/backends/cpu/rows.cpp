#include "backends/cpu/rows.h"

#include <array>
#include <cmath>

#include "backends/cpu/prefetch.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

// A vector's worth of a row, or what is left at its end. Missing lanes read as zero.
template <bool kWhole>
struct Part {
  int64_t first;
  size_t count;

  HWY_INLINE Floats load(const float* row) const {
    return kWhole ? hn::LoadU(kF32, row + first) : hn::LoadN(kF32, row + first, count);
  }

  HWY_INLINE Floats clear_missing(Floats values) const {
    return kWhole ? values : hn::IfThenElseZero(hn::FirstN(kF32, count), values);
  }

  template <class Vector, class Element>
  HWY_INLINE void store(Vector values, Element* row) const {
    const hn::DFromV<Vector> tag;
    kWhole ? hn::StoreU(values, tag, row + first) : hn::StoreN(values, tag, row + first, count);
  }
};

template <class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Part<true>{first, kLanes});
  if (first < count) body(Part<false>{first, static_cast<size_t>(count - first)});
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

// The normal distribution's, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kF32, 0.2316419F), one));
  Floats series = hn::Zero(kF32);
  WAYRA_UNROLL for (const float term : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::MulAdd(series, t, hn::Set(kF32, term * 0.3989422804F));
  }
  const Floats tail = hn::Mul(hn::Mul(series, t), exp_of_negative(hn::Mul(hn::Mul(x, x), hn::Set(kF32, -0.5F))));
  return hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail));
}

// 0.5 (1 + tanh(u)) is sigmoid(2u).
HWY_INLINE Floats activate(op::Unary::Kind kind, Floats x) {
  if (kind == op::Unary::Kind::gelu_erf) return hn::Mul(x, normal_cdf(x));
  if (kind == op::Unary::Kind::tanh) return hn::MulSub(sigmoid(hn::Add(x, x)), hn::Set(kF32, 2), hn::Set(kF32, 1));
  constexpr float kLinear = 2 * 0.7978845608F;
  Floats argument = x;
  if (kind == op::Unary::Kind::gelu) {
    argument = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(kF32, kLinear * 0.044715F), hn::Set(kF32, kLinear)));
  }
  return hn::Mul(x, sigmoid(argument));
}

// The highest logits so far, falling; equal ones in the order they were offered.
struct Candidates {
  int limit;
  int count = 0;
  std::array<float, kMaxDeviceTopK> logits;
  std::array<int32_t, kMaxDeviceTopK> ids;

  float threshold() const { return count < limit ? -INFINITY : logits[count - 1]; }

  void offer(float logit, int32_t id) {
    if (logit <= threshold()) return;
    count = std::min(count + 1, limit);
    int place = count - 1;
    for (; place > 0 && logits[place - 1] < logit; --place) {
      logits[place] = logits[place - 1];
      ids[place] = ids[place - 1];
    }
    logits[place] = logit;
    ids[place] = id;
  }
};

}  // namespace

void normalize(const step::ScaledNorm& norm, const float* x, int64_t count, float* y) {
  const auto average = [&](Floats sums) HWY_ATTR { return hn::ReduceSum(kF32, sums) / static_cast<float>(count); };
  Floats mean = hn::Zero(kF32);
  if (norm.op.centered) {
    for_each_part(count, [&](auto part) HWY_ATTR { mean = hn::Add(mean, part.load(x)); });
    mean = hn::Set(kF32, average(mean));
  }
  Floats squares = hn::Zero(kF32);
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats value = part.clear_missing(hn::Sub(part.load(x), mean));
    squares = hn::MulAdd(value, value, squares);
  });
  const Floats scale = hn::Set(kF32, 1 / std::sqrt(average(squares) + norm.op.epsilon));
  const float* weight = norm.weight.buffer ? norm.weight.data<float>() : nullptr;
  const float* bias = norm.bias ? norm.bias->data<float>() : nullptr;
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats value = hn::Mul(hn::Sub(part.load(x), mean), scale);
    part.store(weight ? hn::MulAdd(value, part.load(weight), bias ? part.load(bias) : hn::Zero(kF32)) : value, y);
  });
}

void apply_epilogue(const Epilogue& epilogue, int64_t count, float* y) {
  for_each_part(count, [epilogue, y](auto part) HWY_ATTR {
    const auto plus = [&](Floats value, const float* row)
                          HWY_ATTR { return row ? hn::Add(value, part.load(row)) : value; };
    Floats value = plus(part.load(epilogue.values), epilogue.bias);
    if (epilogue.activation) value = activate(*epilogue.activation, value);
    if (epilogue.gated) value = hn::Mul(value, plus(part.load(epilogue.gated), epilogue.gated_bias));
    part.store(plus(value, epilogue.residual), y);
  });
}

void narrow_to_f16(const float* x, int64_t count, uint16_t* y) {
  const Floats largest = hn::Set(kF32, 65504);
  for_each_part(count, [&](auto part) HWY_ATTR {
    Floats value = part.load(x);
    value = hn::IfThenElse(hn::Gt(hn::Abs(value), largest), hn::CopySign(largest, value), value);
    const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(kF32)>(), value);
    part.store(hn::BitCast(hn::Rebind<uint16_t, decltype(kF32)>(), halves), y);
  });
}

int32_t sample_logits(const float* logits, int64_t count, const SampleSettings& settings) {
  Candidates best{.limit = std::clamp(settings.top_k, 1, kMaxDeviceTopK)};
  for (int64_t first = 0; first < count; first += kLanes) {
    // Nearly every vector is passed over here; one with a NaN never is.
    const Floats threshold = hn::Set(kF32, best.threshold());
    while (first + kLanes <= count && hn::AllTrue(kF32, hn::Le(hn::LoadU(kF32, logits + first), threshold))) {
      first += kLanes;
    }
    for (int64_t id = first; id < std::min(count, first + kLanes); ++id) {
      if (std::isnan(logits[id]) || logits[id] == INFINITY) return kInvalidLogits;
      best.offer(logits[id], static_cast<int32_t>(id));
    }
  }
  return best.count == 0 ? kInvalidLogits : best.ids[draw_candidate(best.logits.data(), best.count, settings)];
}

int32_t sum_words(const int32_t* words, size_t count) {
  constexpr size_t kStepWords = 64;
  constexpr size_t kAheadWords = 1024;
  Prefetcher ahead(words + std::min(count, kAheadWords), count * sizeof(int32_t), count / kStepWords);
  Ints sum = hn::Zero(kI32);
  for (size_t first = 0; first < count; first += kStepWords) {
    ahead.step();
    for (size_t i = 0; i < kStepWords; i += kLanes) sum = hn::Add(sum, hn::Load(kI32, words + first + i));
  }
  return hn::ReduceSum(kI32, sum);
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(normalize);
HWY_EXPORT(apply_epilogue);
HWY_EXPORT(narrow_to_f16);
HWY_EXPORT(sample_logits);
HWY_EXPORT(sum_words);

void normalize(const step::ScaledNorm& norm, const float* x, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(normalize)(norm, x, count, y);
}

void apply_epilogue(const Epilogue& epilogue, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(apply_epilogue)(epilogue, count, y);
}

void narrow_to_f16(const float* x, int64_t count, uint16_t* y) { HWY_DYNAMIC_DISPATCH(narrow_to_f16)(x, count, y); }

int32_t sample_logits(const float* logits, int64_t count, const SampleSettings& settings) {
  return HWY_DYNAMIC_DISPATCH(sample_logits)(logits, count, settings);
}

int32_t sum_words(const int32_t* words, size_t count) { return HWY_DYNAMIC_DISPATCH(sum_words)(words, count); }

const char* instruction_set() { return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()); }

}  // namespace wayra::cpu
#endif
