#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.h"

namespace wayra {

// The largest top_k that op::Sample takes. Wider searches run on the host.
inline constexpr int kMaxDeviceTopK = 128;

// What op::Sample gives for a row that holds NaN or +infinity, or nothing above -infinity.
inline constexpr int32_t kInvalidLogits = -1;

// One row of op::Sample's settings, passed as I32 words.
struct SampleSettings {
  int32_t top_k;  // 1 to kMaxDeviceTopK; 1 is greedy
  float top_p;
  float min_p;
  float temperature;  // above 0 unless top_k is 1
  float uniform;      // this token's random draw, in [0, 1)
};

inline constexpr int kSampleSettingsWords = sizeof(SampleSettings) / sizeof(int32_t);

// Applies top-p, min-p and temperature to the candidates left by top-k, and returns the index of the one drawn.
// `logits` fall, and equal ones are ordered by token id.
WAYRA_PORTABLE int draw_candidate(const float* logits, int count, const SampleSettings& settings) {
  const auto mass = [&](int end, float temperature) {
    float total = 0;
    for (int i = 0; i < end; ++i) total += expf((logits[i] - logits[0]) / temperature);
    return total;
  };
  if (count > 1 && settings.top_p < 1) {
    const float wanted = settings.top_p * mass(count, 1);
    int kept = 1;
    for (float total = 1; kept < count && total < wanted; ++kept) total += expf(logits[kept] - logits[0]);
    count = kept;
  }
  if (settings.min_p > 0) {
    const float lowest = logits[0] + logf(settings.min_p);
    while (count > 1 && logits[count - 1] < lowest) --count;
  }
  if (count == 1) return 0;
  const float point = settings.uniform * mass(count, settings.temperature);
  float total = 0;
  for (int i = 0; i < count; ++i) {
    total += expf((logits[i] - logits[0]) / settings.temperature);
    if (point < total) return i;
  }
  return 0;
}

}  // namespace wayra
