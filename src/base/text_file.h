#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace wayra {

inline constexpr size_t kMaxTextFileBytes = size_t{1} << 30;

// The contents of a file or a pipe, less a UTF-8 byte order mark. A UTF-16 file is an error.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes = kMaxTextFileBytes);

// The same from an open descriptor, which errors call `path`.
std::string read_text(int descriptor, const std::filesystem::path& path, size_t max_bytes = kMaxTextFileBytes);

}  // namespace wayra
