#include "cli/prompt_input.h"

#include <unistd.h>

#include <charconv>

#include "base/text_file.h"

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

std::string read_prompt_file(const std::filesystem::path& path) {
  std::string text = path == "-" ? read_text(STDIN_FILENO, "standard input") : read_text_file(path);
  size_t kept = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text.compare(index, 2, "\r\n") != 0) text[kept++] = text[index];
  }
  text.resize(kept);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace wayra::cli
