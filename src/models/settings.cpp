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
                              "loop."sv};

constexpr std::array kHarmless{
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

template <class T>
constexpr bool kIsArray = false;
template <class T>
constexpr bool kIsArray<std::vector<T>> = true;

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

int64_t Settings::layer_count(std::string_view key, int layer, std::optional<int64_t> fallback) {
  const std::string name = use(key);
  if (!is_array(metadata_.find(name))) return count(key, kMaxExtent, fallback);
  const std::vector<int64_t> values = metadata_.integers(name).value_or(std::vector<int64_t>{});
  const int64_t layers = count("block_count", kMaxLayers);
  require(std::ssize(values) == layers, "{} has {} values for {} layers", name, values.size(), layers);
  require(values[layer] >= 1 && values[layer] <= kMaxExtent, "{} is {} for layer {}, but must be from 1 to {}", name,
          values[layer], layer, kMaxExtent);
  return values[layer];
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
    if (!name.starts_with(prefix_) || is_zero(value)) continue;
    const std::string_view key = std::string_view(name).substr(prefix_.size());
    const auto begins_key = [&](std::string_view start) { return key.starts_with(start); };
    if (!used_.contains(key) && std::ranges::any_of(kWeighty, begins_key) &&
        std::ranges::none_of(kHarmless, begins_key)) {
      fail("the model sets {}, which is not implemented", printable(name));
    }
  }
}

}  // namespace wayra
