#include "models/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "base/error.h"
#include "base/printable.h"

namespace wayra {
namespace {

using namespace std::string_view_literals;

// The beginnings of keys that change what a model computes.
constexpr std::array kWeighty{"attention."sv,
                              "rope."sv,
                              "expert"sv,
                              "moe_"sv,
                              "classifier."sv,
                              "logit_scale"sv,
                              "residual_scale"sv,
                              "embedding_scale"sv,
                              "attn_logit_"sv,
                              "final_logit_"sv,
                              "hidden_activation"sv,
                              "swiglu_clamp"sv,
                              "use_parallel_residual"sv,
                              "swin_norm"sv,
                              "num_loops"sv,
                              "loop."sv,
                              "ssm."sv,
                              "full_attention_interval"sv,
                              "embedding_length_"sv,
                              "activation."sv,
                              "router_"sv,
                              "interleave_moe_"sv,
                              "post_norm_epsilon"sv,
                              "attn_res."sv,
                              "hyper_connection."sv,
                              "ple."sv,
                              "adapters."sv,
                              "realtime_"sv};

constexpr std::array kHarmless{
    "embedding_length_out"sv,           // comes with a tensor, if it differs from the width
    "classifier.output_labels"sv,       // their names
    "attention.layer_norm_"sv,          // the epsilon of a norm that the family lacks
    "rope.scaling.finetuned"sv,         // a note
    "rope.scaling.yarn_beta_"sv,        // left over where YaRN is off
    "rope.scaling.yarn_attn_factor"sv,  // converters fill it from two settings of different meaning, so none can use it
};

template <class T>
T or_fallback(const std::optional<T>& value, const std::optional<T>& fallback, const std::string& name) {
  if (value) return *value;
  if (fallback) return *fallback;
  fail("the key {} is missing", name);
}

bool is_array(const Metadata::Value* value) {
  return value != nullptr && std::visit([]<class T>(const T&) { return kIsArray<T>; }, *value);
}

bool is_zero(const Metadata::Value& value) {
  const auto test = []<class T>(const T& held) {
    if constexpr (std::is_arithmetic_v<T>) return held == T{};
    return false;
  };
  return std::visit(test, value);
}

}  // namespace

Settings::Settings(const Metadata& metadata, std::string_view architecture)
    : metadata_(metadata), prefix_(std::string(architecture) + ".") {}

std::string Settings::use(std::string_view key) {
  used_.emplace(key);
  return full_name(key);
}

int64_t Settings::count(std::string_view key, int64_t limit, std::optional<int64_t> fallback) {
  const std::string name = use(key);
  const int64_t value = or_fallback(metadata_.integer(name), fallback, name);
  require(value >= 1 && value <= limit, "{} is {}, but must be from 1 to {}", name, value, limit);
  return value;
}

int64_t Settings::layer_value(const std::string& name, int layer) {
  const auto* flags = std::get_if<std::vector<bool>>(metadata_.find(name));
  const std::vector<int64_t> values = flags != nullptr ? std::vector<int64_t>(flags->begin(), flags->end())
                                                       : metadata_.integers(name).value_or(std::vector<int64_t>{});
  const int64_t layers = count("block_count", kMaxLayers);
  require(std::ssize(values) == layers, "{} has {} values for {} layers", name, values.size(), layers);
  return values[layer];
}

int64_t Settings::layer_count(std::string_view key, int layer, std::optional<int64_t> fallback) {
  const std::string name = use(key);
  if (!is_array(metadata_.find(name))) return count(key, kMaxExtent, fallback);
  const int64_t value = layer_value(name, layer);
  require(value >= 1 && value <= kMaxExtent, "{} is {} for layer {}, but must be from 1 to {}", name, value, layer,
          kMaxExtent);
  return value;
}

bool Settings::is_in_pattern(int layer, std::string_view flags_key, std::string_view period_key, int64_t period) {
  if (!is_array(metadata_.find(full_name(flags_key)))) {
    return is_in_period(layer, choice(period_key, kMaxLayers + 1, period));
  }
  use(period_key);
  return layer_value(use(flags_key), layer) != 0;
}

int64_t Settings::choice(std::string_view key, int64_t choices, int64_t fallback) {
  const std::string name = use(key);
  const int64_t value = metadata_.integer(name).value_or(fallback);
  require(value >= 0 && value < choices, "{} is {}, but must be from 0 to {}", name, value, choices - 1);
  return value;
}

double Settings::positive(std::string_view key, std::optional<double> fallback) {
  const std::string name = use(key);
  const double value = or_fallback(metadata_.number(name), fallback, name);
  require(value > 0 && std::isnormal(static_cast<float>(value)), "{} is {}, but must be finite and above 0", name,
          value);
  return value;
}

double Settings::positive_if_set(std::string_view key, double off) { return is_set(key) ? positive(key) : off; }

bool Settings::flag(std::string_view key, bool fallback) { return metadata_.boolean(use(key)).value_or(fallback); }

std::string Settings::text(std::string_view key, std::string_view fallback) {
  return metadata_.text(use(key)).value_or(std::string(fallback));
}

bool Settings::is_set(std::string_view key) const {
  const Metadata::Value* value = metadata_.find(full_name(key));
  return value != nullptr && !is_zero(*value);
}

void Settings::require_understood() const {
  for (const auto& [name, value] : metadata_.entries()) {
    require(!name.starts_with("prism.hadamard."), "the model sets {}; rotated weights are not implemented",
            printable(name));
    if (!name.starts_with(prefix_) || is_zero(value)) continue;
    const std::string_view key = std::string_view(name).substr(prefix_.size());
    const auto begins_key = [&](std::string_view start) { return key.starts_with(start); };
    if (!used_.contains(key) && std::ranges::any_of(kWeighty, begins_key) &&
        std::ranges::none_of(kHarmless, begins_key) && std::ranges::none_of(ignored_, begins_key)) {
      fail("the model sets {}, which is not implemented", printable(name));
    }
  }
}

}  // namespace wayra
