#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "formats/metadata.h"

namespace wayra {

// Of a width, a number of heads or a vocabulary. Far above real models', and small enough that products cannot
// overflow.
inline constexpr int64_t kMaxExtent = int64_t{1} << 24;
inline constexpr int64_t kMaxLayers = 4096;
inline constexpr int64_t kMaxHeadSize = 4096;
inline constexpr int64_t kMaxContext = INT32_MAX;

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

  bool flag(std::string_view key, bool fallback);
  std::string text(std::string_view key, std::string_view fallback);

  // Whether the key is there and is not 0, which files write to turn a thing off.
  bool is_set(std::string_view key) const;

  // Refuses a key that would change the model's results, if nothing has asked for it.
  void require_understood() const;

  std::string full_name(std::string_view key) const { return prefix_ + std::string(key); }

 private:
  std::string use(std::string_view key);

  const Metadata& metadata_;
  std::string prefix_;
  std::set<std::string, std::less<>> used_;
};

}  // namespace wayra
