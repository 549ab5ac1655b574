#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace wayra {

inline constexpr size_t kMaxTextFileBytes = size_t{1} << 30;
inline constexpr size_t kMaxModelTextBytes = size_t{128} << 20;

// The contents of a file or a pipe, less a UTF-8 byte order mark. A UTF-16 file is an error.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes = kMaxTextFileBytes);

// The same for a file that came with a model. A pipe or a device there could block the reader for ever, so it is an
// error.
std::string read_model_text(const std::filesystem::path& path);

// The same from an open descriptor, which errors call `path`.
std::string read_text(int descriptor, const std::filesystem::path& path, size_t max_bytes = kMaxTextFileBytes);

}  // namespace wayra
