#include "engine/suggested_sampling.h"

#include <cmath>
#include <limits>

#include "base/error.h"

namespace wayra {
namespace {

std::optional<double> stored(const Metadata& metadata, const char* key) {
  return metadata.number(fmt::format("general.sampling.{}", key));
}

}  // namespace

void take_suggested_sampling(const Metadata& metadata, SamplingOptions& options,
                             const std::function<bool(const char* flag)>& is_given) {
  const auto fill = [&]<class T>(const char* flag, const char* key, T& value) {
    const std::optional<double> number = is_given && is_given(flag) ? std::nullopt : stored(metadata, key);
    if (!number) return;
    require(std::abs(*number) <= std::numeric_limits<int>::max(), "the model's general.sampling.{} is {}; set {}", key,
            *number, flag);
    value = static_cast<T>(*number);
  };
  fill("--temp", "temp", options.temperature);
  fill("--top-k", "top_k", options.top_k);
  fill("--top-p", "top_p", options.top_p);
  fill("--min-p", "min_p", options.min_p);
  fill("--repeat-last-n", "penalty_last_n", options.repeat_last_n);
  fill("--repeat-penalty", "penalty_repeat", options.repeat_penalty);
}

std::string suggested_sampling_warning(const Metadata& metadata) {
  const bool is_missing = stored(metadata, "mirostat").value_or(0) != 0 ||
                          stored(metadata, "xtc_probability").value_or(0) != 0 ||
                          metadata.find("general.sampling.sequence") != nullptr;
  return is_missing ? "warning: the model suggests Mirostat, XTC or an order of samplers, which are not implemented"
                    : "";
}

}  // namespace wayra
