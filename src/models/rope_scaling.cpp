#include "models/rope_scaling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/printable.h"

namespace wayra {
namespace {

// For each pair, from 0 to 1: how far YaRN moves it from its trained frequency to the stretched one. Pairs that turned
// many times within the original context keep theirs; those that turned less than once are stretched fully.
std::vector<double> yarn_ramp(Settings& settings, double base, int64_t dimensions, double original_context,
                              bool truncates) {
  require(base > 1, "{} is {}, but YaRN needs a base above 1", settings.full_name("rope.freq_base"), base);
  const auto size = static_cast<double>(dimensions);
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(original_context / (turns * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  double low = pair_that_turns(settings.positive("rope.scaling.yarn_beta_fast", 32));
  double high = pair_that_turns(settings.positive("rope.scaling.yarn_beta_slow", 1));
  if (settings.flag("rope.scaling.yarn_truncate", truncates)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  const double span = std::max(std::min(high, size - 1) - low, 0.001);
  const double kept_share = settings.positive("rope.scaling.yarn_ext_factor", 1);

  std::vector<double> ramp(dimensions / 2);
  for (size_t pair = 0; pair < ramp.size(); ++pair) {
    ramp[pair] = 1 - kept_share * (1 - std::clamp((static_cast<double>(pair) - low) / span, 0.0, 1.0));
  }
  return ramp;
}

double read_factor(Settings& settings) {
  return settings.positive_if_set("rope.scaling.factor", settings.positive_if_set("rope.scale_linear", 1));
}

// Llama 3 and LongRoPE store a stretch for each pair.
std::vector<float> divided(const std::vector<double>& frequencies, Weights& weights, const std::string& name) {
  std::vector<float> result = weights.read_vector(name, std::ssize(frequencies));
  for (size_t pair = 0; pair < result.size(); ++pair) {
    require(result[pair] > 0, "{} holds {}, but its values must be above 0", name, result[pair]);
    result[pair] = static_cast<float>(frequencies[pair] / result[pair]);
  }
  return result;
}

}  // namespace

double rope_frequency(double base, int64_t pair, int64_t dimensions) {
  return std::pow(base, -2 * static_cast<double>(pair) / static_cast<double>(dimensions));
}

double yarn_magnitude(double factor, double strength) { return factor > 1 ? 1 + 0.1 * strength * std::log(factor) : 1; }

int64_t read_rope_dimensions(Settings& settings, std::string_view key, int64_t head_size) {
  const int64_t dimensions = settings.count(key, head_size, head_size);
  require(dimensions % 2 == 0, "{} is {}, but RoPE turns pairs", settings.full_name(key), dimensions);
  return dimensions;
}

double read_yarn_factor(Settings& settings) {
  return settings.text("rope.scaling.type", "") == "yarn" ? read_factor(settings) : 1;
}

RopeTable read_rope_table(Settings& settings, Weights& weights, int64_t head_size, const YarnForm& yarn) {
  const int64_t dimensions = read_rope_dimensions(settings, "rope.dimension_count", head_size);
  const int64_t pairs = dimensions / 2;
  const double base = settings.positive("rope.freq_base", 10000);
  const std::string type = settings.text("rope.scaling.type", "linear");
  require(type == "none" || type == "linear" || type == "yarn" || type == "longrope",
          "{} is '{}'; only none, linear, yarn and longrope are implemented", settings.full_name("rope.scaling.type"),
          printable(type));
  const double factor = read_factor(settings);
  constexpr std::string_view kOriginal = "rope.scaling.original_context_length";
  RopeTable table{.original_context =
                      settings.count(settings.is_set(kOriginal) ? kOriginal : "context_length", kMaxContext)};
  const double stretched = read_yarn_factor(settings);
  table.magnitude = static_cast<float>(settings.positive("rope.scaling.attn_factor", 1) * yarn_magnitude(stretched) /
                                       yarn_magnitude(stretched, yarn.damping));

  const std::vector<double> ramp =
      type == "yarn"
          ? yarn_ramp(settings, base, dimensions, static_cast<double>(table.original_context), yarn.truncates)
          : std::vector<double>(pairs, type != "none");
  std::vector<double> frequencies(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = rope_frequency(base, pair, dimensions) * (1 - ramp[pair] + ramp[pair] / factor);
  }
  if (type == "longrope" || weights.has("rope_factors_long.weight")) {
    table.long_frequencies = divided(frequencies, weights, "rope_factors_long.weight");
    table.frequencies = divided(frequencies, weights, "rope_factors_short.weight");
  } else if (weights.has("rope_freqs.weight")) {
    table.frequencies = divided(frequencies, weights, "rope_freqs.weight");
  } else {
    table.frequencies.assign(frequencies.begin(), frequencies.end());
  }
  return table;
}

RopeTable read_window_rope_table(Settings& settings, int64_t head_size) {
  const int64_t dimensions = read_rope_dimensions(settings, "rope.dimension_count_swa", head_size);
  const double base = settings.positive("rope.freq_base_swa", 10000);
  RopeTable table;
  for (int64_t pair = 0; pair < dimensions / 2; ++pair) {
    table.frequencies.push_back(static_cast<float>(rope_frequency(base, pair, dimensions)));
  }
  return table;
}

}  // namespace wayra
