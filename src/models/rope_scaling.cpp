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
std::vector<double> yarn_ramp(Settings& settings, double base, int64_t dimensions, double original_context) {
  require(base > 1, "{} is {}, but YaRN needs a base above 1", settings.full_name("rope.freq_base"), base);
  const auto size = static_cast<double>(dimensions);
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(original_context / (turns * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  double low = pair_that_turns(settings.positive("rope.scaling.yarn_beta_fast", 32));
  double high = pair_that_turns(settings.positive("rope.scaling.yarn_beta_slow", 1));
  if (settings.flag("rope.scaling.yarn_truncate", true)) {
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
  const auto factor_or = [&](std::string_view key, double fallback) {
    return settings.is_set(key) ? settings.positive(key) : fallback;
  };
  return factor_or("rope.scaling.factor", factor_or("rope.scale_linear", 1));
}

}  // namespace

double rope_frequency(double base, int64_t pair, int64_t dimensions) {
  return std::pow(base, -2 * static_cast<double>(pair) / static_cast<double>(dimensions));
}

double yarn_magnitude(double factor, double strength) { return factor > 1 ? 1 + 0.1 * strength * std::log(factor) : 1; }

RopeTable read_rope_table(Settings& settings, Weights& weights, int64_t head_size, int64_t context) {
  const int64_t dimensions = settings.count("rope.dimension_count", head_size, head_size);
  require(dimensions % 2 == 0, "{} is {}, but RoPE turns pairs", settings.full_name("rope.dimension_count"),
          dimensions);
  const int64_t pairs = dimensions / 2;
  const double base = settings.positive("rope.freq_base", 10000);
  const std::string type = settings.text("rope.scaling.type", "linear");
  require(type == "none" || type == "linear" || type == "yarn",
          "{} is '{}'; only none, linear and yarn are implemented", settings.full_name("rope.scaling.type"),
          printable(type));
  const double factor = read_factor(settings);
  constexpr std::string_view kOriginal = "rope.scaling.original_context_length";
  const auto original =
      static_cast<double>(settings.is_set(kOriginal) ? settings.count(kOriginal, kMaxContext) : context);

  const std::vector<double> ramp =
      type == "yarn" ? yarn_ramp(settings, base, dimensions, original) : std::vector<double>(pairs, type == "linear");
  // Llama 3 stores its stretch for each pair.
  const std::vector<float> divisors =
      weights.has("rope_freqs.weight") ? weights.read_vector("rope_freqs.weight", pairs) : std::vector<float>(pairs, 1);

  RopeTable table;
  table.magnitude = static_cast<float>(settings.positive("rope.scaling.attn_factor", 1) *
                                       (type == "yarn" ? yarn_magnitude(factor) : 1));
  for (int64_t pair = 0; pair < pairs; ++pair) {
    require(divisors[pair] > 0, "rope_freqs.weight holds {}, but its values must be above 0", divisors[pair]);
    const double stretch = 1 - ramp[pair] + ramp[pair] / factor;
    table.frequencies.push_back(static_cast<float>(rope_frequency(base, pair, dimensions) * stretch / divisors[pair]));
  }
  return table;
}

}  // namespace wayra
