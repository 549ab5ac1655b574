#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/conversions.h"
#include "models/rope_scaling.h"

namespace wayra {
namespace {

constexpr const char* kOriginal = "original_max_position_embeddings";

uint32_t context_of(const Config& config) { return config.count("max_position_embeddings", 2048); }

uint32_t original_context(const Config& config, const Config& rope) {
  return config.count(kOriginal, rope.count(kOriginal, context_of(config)));
}

double stretch_of(const Config& config, const Config& rope) {
  return rope.number("factor", static_cast<double>(context_of(config)) / original_context(config, rope));
}

void add_divisors(Checkpoint& checkpoint, std::string name, std::vector<float> divisors) {
  const Shape shape = std::ssize(divisors);
  checkpoint.add(make_f32_tensor(std::move(name), shape, std::move(divisors)));
}

// Llama 3 stretches slow pairs fully and fast ones not at all, and blends those between.
std::vector<float> llama3_divisors(const Config& rope, double base, int64_t dimensions, uint32_t context) {
  const double factor = rope.number("factor");
  const double slow = rope.number("low_freq_factor");
  const double fast = rope.number("high_freq_factor");
  const double original = rope.count(kOriginal, context);
  std::vector<float> divisors;
  for (int64_t pair = 0; pair < dimensions / 2; ++pair) {
    const double turns = original * rope_frequency(base, pair, dimensions) / (2 * std::numbers::pi);
    const double kept = turns <= slow ? 0 : std::min((turns - slow) / (fast - slow), 1.0);
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return divisors;
}

// Only the first pairs turn, but they lie, and are as fast, as if all did. GGUF slows the others to a standstill.
std::vector<float> proportional_divisors(const Config& rope, int64_t head_size, int64_t turned) {
  constexpr float kStill = 1e30F;
  std::vector<float> divisors(turned / 2, static_cast<float>(rope.number("factor", 1)));
  divisors.resize(head_size / 2, kStill);
  return divisors;
}

void convert_yarn(Checkpoint& checkpoint, const Config& rope, double damping) {
  const double factor = stretch_of(checkpoint.config(), rope);
  checkpoint.set_value("rope.scaling.type", std::string("yarn"));
  checkpoint.set("rope.scaling.factor", factor);
  checkpoint.set("rope.scaling.original_context_length", original_context(checkpoint.config(), rope));
  if (rope.has("beta_fast")) checkpoint.set("rope.scaling.yarn_beta_fast", rope.number("beta_fast"));
  if (rope.has("beta_slow")) checkpoint.set("rope.scaling.yarn_beta_slow", rope.number("beta_slow"));
  checkpoint.set_value("rope.scaling.yarn_truncate", rope.flag("truncate", true));

  // GGUF holds the magnitude as a multiple of the family's usual one.
  const double usual = yarn_magnitude(factor) / yarn_magnitude(factor, damping);
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const double implied =
      above != 0 && below != 0 ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below) : yarn_magnitude(factor);
  const double magnitude = rope.number("attention_factor", implied);
  if (magnitude != usual) checkpoint.set("rope.scaling.attn_factor", magnitude / usual);
}

void convert_long_rope(Checkpoint& checkpoint, const Config& rope) {
  const uint32_t original = original_context(checkpoint.config(), rope);
  const double factor = stretch_of(checkpoint.config(), rope);
  const double implied = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1;
  checkpoint.set("rope.scaling.original_context_length", original);
  checkpoint.set("rope.scaling.attn_factor", rope.number("attention_factor", implied));
  add_divisors(checkpoint, "rope_factors_long.weight", rope.numbers("long_factor"));
  add_divisors(checkpoint, "rope_factors_short.weight", rope.numbers("short_factor"));
}

// The share of each head that turns.
double turned_share(const Config& config, const RopeSource& source) {
  constexpr const char* kShare = "partial_rotary_factor";
  const Config& place = source.parameters.has(kShare) ? source.parameters : config;
  const double share = place.number(kShare, 1);
  if (share != 1 && !(source.may_be_partial && share > 0 && share < 1)) place.refuse(kShare);
  return share;
}

}  // namespace

Config rope_parameters(const Config& config) {
  return config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
}

void convert_rope(Checkpoint& checkpoint, const RopeSource& source) {
  const Config& config = checkpoint.config();
  const Config& rope = source.parameters;
  for (const char* key : {"full_attention", "sliding_attention"}) {
    if (rope.has(key)) rope.refuse(key);
  }
  const double base = rope.number("rope_theta", config.number("rope_theta", 10000));
  const auto turned = static_cast<uint32_t>(turned_share(config, source) * static_cast<double>(source.head_size));
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  checkpoint.set("rope.freq_base", base);
  checkpoint.set("rope.dimension_count", type == "proportional" ? static_cast<uint32_t>(source.head_size) : turned);

  // Phi-3's checkpoints have called LongRoPE by three names.
  if (type == "longrope" || ((type == "su" || type == "yarn") && rope.has("long_factor"))) {
    convert_long_rope(checkpoint, rope);
  } else if (type == "llama3") {
    add_divisors(checkpoint, "rope_freqs.weight", llama3_divisors(rope, base, turned, context_of(config)));
  } else if (type == "proportional") {
    add_divisors(checkpoint, "rope_freqs.weight", proportional_divisors(rope, source.head_size, turned));
  } else if (type == "linear") {
    checkpoint.set_value("rope.scaling.type", type);
    checkpoint.set("rope.scaling.factor", rope.number("factor"));
  } else if (type == "yarn") {
    convert_yarn(checkpoint, rope, source.yarn_damping);
  } else if (type != "default") {
    rope.refuse(type_key);
  }
}

}  // namespace wayra
