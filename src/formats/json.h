#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace wayra {

// Copying, comparing and printing JSON recurse, so deeper nesting is refused.
inline constexpr int kMaxJsonDepth = 64;

// Both throw an Error that names the source.
nlohmann::json parse_json(std::string_view text, std::string_view source);
nlohmann::json read_json_file(const std::filesystem::path& path);

inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

class JsonError : public Error {
 public:
  JsonError(const std::string& message, std::string place) : Error(message), path(std::move(place)) {}

  std::string path;  // such as "messages[0].content"
};

// Keeps the order of keys, in linear time. Throws a JsonError that names the source, and the place or the limit.
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source);

}  // namespace wayra
