#include "backends/cpu/rows.h"

#include <array>
#include <cmath>

#include "backends/cpu/prefetch.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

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
  const Moments row = moments(norm.op, x, count);
  const Floats mean = hn::Set(kF32, row.mean);
  const Floats scale = hn::Set(kF32, row.scale);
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
    if (epilogue.gated) {
      const Floats gated = plus(part.load(epilogue.gated), epilogue.gated_bias);
      value = epilogue.activation ? hn::Mul(value, gated) : clamped_swiglu(value, gated);
    }
    part.store(plus(value, epilogue.residual), y);
  });
}

void add_scaled(const float* x, float factor, int64_t count, float* y) {
  for_each_part(
      count, [=](auto part) HWY_ATTR { part.store(hn::MulAdd(part.load(x), hn::Set(kF32, factor), part.load(y)), y); });
}

void narrow_to_f16(const float* x, int64_t count, uint16_t* y) {
  const Floats largest = hn::Set(kF32, 65504);
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats value = saturate(part.load(x), largest);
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
  const size_t gap = count / kStreams;
  Ints sum = hn::Zero(kI32);
  for (size_t first = 0; first < gap; first += kStepWords) {
    for (size_t start = first; start < count; start += gap) {
      for (size_t i = 0; i < kStepWords; i += kLanes) sum = hn::Add(sum, hn::Load(kI32, words + start + i));
    }
  }
  return hn::ReduceSum(kI32, sum);
}

const char* instruction_set() { return hwy::TargetName(HWY_TARGET); }

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(normalize);
HWY_EXPORT(apply_epilogue);
HWY_EXPORT(add_scaled);
HWY_EXPORT(narrow_to_f16);
HWY_EXPORT(sample_logits);
HWY_EXPORT(sum_words);
HWY_EXPORT(instruction_set);

void normalize(const step::ScaledNorm& norm, const float* x, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(normalize)(norm, x, count, y);
}

void apply_epilogue(const Epilogue& epilogue, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(apply_epilogue)(epilogue, count, y);
}

void add_scaled(const float* x, float factor, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(add_scaled)(x, factor, count, y);
}

void narrow_to_f16(const float* x, int64_t count, uint16_t* y) { HWY_DYNAMIC_DISPATCH(narrow_to_f16)(x, count, y); }

int32_t sample_logits(const float* logits, int64_t count, const SampleSettings& settings) {
  return HWY_DYNAMIC_DISPATCH(sample_logits)(logits, count, settings);
}

int32_t sum_words(const int32_t* words, size_t count) { return HWY_DYNAMIC_DISPATCH(sum_words)(words, count); }

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(instruction_set)(); }

}  // namespace wayra::cpu
#endif
