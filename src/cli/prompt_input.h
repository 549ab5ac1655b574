#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace wayra::cli {

// Replaces \n, \r, \t, \', \", \\ and \xHH, as llama.cpp does. Any other backslash stays.
std::string unescape(std::string_view text);

// The text of a file, or of stdin for "-". If it is not UTF-8 there is only a warning, since a log or a diff with a few
// stray bytes still makes a prompt.
std::string read_user_text(const std::filesystem::path& path);

// The same with LF for CRLF, and without its last line end.
std::string read_prompt_file(const std::filesystem::path& path);

}  // namespace wayra::cli
