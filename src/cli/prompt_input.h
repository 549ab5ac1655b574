#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace wayra::cli {

// Replaces \n, \r, \t, \', \", \\ and \xHH, as llama.cpp does. Any other backslash stays.
std::string unescape(std::string_view text);

// The text of a file, or of stdin for "-", with LF for CRLF and without its last line end.
std::string read_prompt_file(const std::filesystem::path& path);

}  // namespace wayra::cli
