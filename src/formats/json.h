#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace wayra {

// Copying, comparing and printing JSON recurse, so deeper nesting is refused.
inline constexpr int kMaxJsonDepth = 64;

// All throw an Error that names the source.
nlohmann::json parse_json(std::string_view text, std::string_view source);
nlohmann::ordered_json parse_ordered_json(std::string_view text, std::string_view source);
nlohmann::json read_json_file(const std::filesystem::path& path);

}  // namespace wayra
