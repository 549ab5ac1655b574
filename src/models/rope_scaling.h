#pragma once

#include <cstdint>
#include <vector>

#include "models/settings.h"
#include "models/weights.h"

namespace wayra {

// Every way of stretching RoPE to a longer context comes down to these.
struct RopeTable {
  std::vector<float> frequencies;  // radians for each position, one for each pair
  float magnitude = 1;
};

RopeTable read_rope_table(Settings& settings, Weights& weights, int64_t head_size, int64_t context);

// Of pair `pair`, unscaled, when `dimensions` elements of a head turn.
double rope_frequency(double base, int64_t pair, int64_t dimensions);

// How much YaRN lengthens q and k when it stretches the context by `factor`.
double yarn_magnitude(double factor, double strength = 1);

}  // namespace wayra
