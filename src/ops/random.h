#pragma once

#include <cstdint>
#include <vector>

namespace wayra::harness {

// SplitMix64: unlike the standard distributions, the same everywhere.
class Random {
 public:
  void seed(uint64_t value) { state_ = value; }
  uint32_t below(uint32_t limit) { return static_cast<uint32_t>(next() % limit); }

  std::vector<float> noise(int64_t count, float scale = 1, float mean = 0);  // bell-shaped, of deviation `scale`

  // From -3 to 4. Sums of millions of them are exact in any order.
  std::vector<float> whole_numbers(int64_t count);

  // Most are beyond 2^24, where a trip through f32 would show.
  std::vector<int32_t> words(int64_t count);

 private:
  uint64_t next();

  uint64_t state_ = 0;
};

}  // namespace wayra::harness
