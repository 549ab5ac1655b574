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
  // LongRoPE has others for a context that is longer than the one it was first trained for.
  std::vector<float> long_frequencies;
  int64_t original_context = 0;
};

// Where families differ in what the same settings mean.
struct YarnForm {
  bool truncates = true;  // unless the file says
  double damping = 0;     // the magnitude is divided by yarn_magnitude of this strength
};

RopeTable read_rope_table(Settings& settings, Weights& weights, int64_t head_size, const YarnForm& yarn);

// For windowed layers with settings of their own, which are never stretched.
RopeTable read_window_rope_table(Settings& settings, int64_t head_size);

// How many elements of a head turn.
int64_t read_rope_dimensions(Settings& settings, std::string_view key, int64_t head_size);

// By how much YaRN stretches the context; 1 without it.
double read_yarn_factor(Settings& settings);

// Of pair `pair`, unscaled, when `dimensions` elements of a head turn.
double rope_frequency(double base, int64_t pair, int64_t dimensions);

// How much YaRN lengthens q and k when it stretches the context by `factor`.
double yarn_magnitude(double factor, double strength = 1);

}  // namespace wayra
