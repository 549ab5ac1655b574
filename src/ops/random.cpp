#include "ops/random.h"

namespace wayra::harness {

uint64_t Random::next() {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Each is the sum of three uniform draws.
std::vector<float> Random::noise(int64_t count, float scale, float mean) {
  constexpr int kBits = 21;
  constexpr uint64_t kMask = (1 << kBits) - 1;
  std::vector<float> values(count);
  for (float& value : values) {
    const uint64_t bits = next();
    const auto sum = static_cast<int32_t>((bits & kMask) + (bits >> kBits & kMask) + (bits >> 2 * kBits & kMask));
    value = mean + scale * (static_cast<float>(sum) * (2.0F / kMask) - 3);
  }
  return values;
}

std::vector<float> Random::whole_numbers(int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(below(8)) - 3;
  return values;
}

std::vector<int32_t> Random::words(int64_t count) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values) value = static_cast<int32_t>(next());
  return values;
}

}  // namespace wayra::harness
