#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace wayra::fuzz {

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Cuts an input at its lines of "---". There are always `count` parts: missing ones are empty, and the last has the
// rest.
std::vector<std::string_view> split_parts(std::string_view input, size_t count);

// This process's temporary folder, now holding `parts` under `names`. An empty part leaves no file.
const std::filesystem::path& folder_with(std::span<const std::string_view> names,
                                         std::span<const std::string_view> parts);

}  // namespace wayra::fuzz
