#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"

namespace wayra {

// Of a width, a number of heads or a vocabulary. Far above real models', and small enough that products cannot
// overflow.
inline constexpr int64_t kMaxExtent = int64_t{1} << 24;
inline constexpr int64_t kMaxLayers = 4096;
inline constexpr int64_t kMaxHeadSize = 4096;
inline constexpr int64_t kMaxContext = INT32_MAX;

inline bool is_in_period(int64_t layer, int64_t period) { return period == 0 || (layer + 1) % period != 0; }

// The metadata under an architecture's name. Each getter checks its value, and throws an Error that names the key if it
// is out of range, or missing with no fallback.
class Settings {
 public:
  Settings(const Metadata& metadata, std::string_view architecture);

  // From 1 to `limit`.
  int64_t count(std::string_view key, int64_t limit, std::optional<int64_t> fallback = {});

  // From 1 to kMaxExtent. The file gives one value for all layers, or an array with one for each.
  int64_t layer_count(std::string_view key, int layer, std::optional<int64_t> fallback = {});

  // From 0 to one less than `choices`.
  int64_t choice(std::string_view key, int64_t choices, int64_t fallback);

  // Finite and above 0 as an f32.
  double positive(std::string_view key, std::optional<double> fallback = {});

  // The same, but a key that is missing or 0 gives `off`.
  double positive_if_set(std::string_view key, double off);

  // Whether a layer is of the kind that all but the last of every `period` are; all are, if that is 0. The file gives
  // another period under `period_key`, or a flag for each layer under `flags_key`.
  bool is_in_pattern(int layer, std::string_view flags_key, std::string_view period_key, int64_t period);

  bool flag(std::string_view key, bool fallback);
  std::string text(std::string_view key, std::string_view fallback);

  // Whether the key is there and is not 0, which files write to turn a thing off.
  bool is_set(std::string_view key) const;

  bool has(std::string_view key) const { return metadata_.find(full_name(key)) != nullptr; }

  // Of the keys that begin so, which cannot change this model's results.
  void ignore(std::string_view prefix) { ignored_.emplace_back(prefix); }

  // Refuses a key that would change the model's results, if nothing has asked for it.
  void require_understood() const;

  std::string full_name(std::string_view key) const { return prefix_ + std::string(key); }

 private:
  std::string use(std::string_view key);
  int64_t layer_value(const std::string& name, int layer);

  const Metadata& metadata_;
  std::string prefix_;
  std::set<std::string, std::less<>> used_;
  std::vector<std::string> ignored_;
};

}  // namespace wayra
