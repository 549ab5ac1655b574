#include "cli/prompt_input.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>

#include "base/text_file.h"
#include "text/utf8_stream.h"

namespace wayra::cli {

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string result;
  while (!text.empty()) {
    size_t used = 1;
    unsigned char byte = text[0];
    if (text.size() >= 2 && text[0] == '\\' && kLetters.find(text[1]) != std::string_view::npos) {
      byte = kMeanings[kLetters.find(text[1])];
      used = 2;
    } else if (text.size() >= 4 && text.starts_with("\\x")) {
      unsigned char value = 0;
      if (std::from_chars(text.data() + 2, text.data() + 4, value, 16).ptr == text.data() + 4) {
        byte = value;
        used = 4;
      }
    }
    result += static_cast<char>(byte);
    text.remove_prefix(used);
  }
  return result;
}

std::string read_user_text(const std::filesystem::path& path) {
  const std::string name = path == "-" ? "standard input" : path.string();
  std::string text = path == "-" ? read_text(STDIN_FILENO, name) : read_text_file(path);
  if (!is_valid_utf8(text)) {
    fmt::print(stderr, "warning: {} is not valid UTF-8, so some of its characters are lost; save it as UTF-8\n", name);
  }
  return text;
}

std::string read_prompt_file(const std::filesystem::path& path) {
  std::string text = read_user_text(path);
  size_t kept = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text.compare(index, 2, "\r\n") != 0) text[kept++] = text[index];
  }
  text.resize(kept);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace wayra::cli
