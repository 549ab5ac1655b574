#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace wayra::tokenizer {
namespace {

bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

int combining_class(int32_t character) {
  return character < 0x300 ? 0 : utf8proc_get_property(character)->combining_class;
}

// utf8proc's own ordering is quadratic in a run of marks.
void order_marks(std::vector<int32_t>& characters) {
  for (auto first = characters.begin(); first != characters.end();) {
    const auto last = std::find_if(first, characters.end(), [](int32_t c) { return combining_class(c) == 0; });
    if (last - first > 1) {
      std::stable_sort(first, last, [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
    }
    first = last == characters.end() ? last : last + 1;
  }
}

}  // namespace

int32_t take_character(std::string_view& text) {
  int32_t character = static_cast<uint8_t>(text[0]);
  utf8proc_ssize_t size = 1;
  if (!is_ascii(text[0])) {
    size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character);
  }
  text.remove_prefix(std::max<utf8proc_ssize_t>(size, 1));
  return character;
}

void append_character(std::string& text, int32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(character, reinterpret_cast<uint8_t*>(bytes.data())));
}

bool is_whitespace(int32_t character) {
  if (character <= 0x85) return character == ' ' || character == 0x85 || (character >= '\t' && character <= '\r');
  const utf8proc_category_t category = utf8proc_category(character);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view without_leading_whitespace(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_whitespace(take_character(rest));) text = rest;
  return text;
}

std::string_view without_trailing_whitespace(std::string_view text) {
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (!is_whitespace(take_character(rest))) kept = text.size() - rest.size();
  }
  return text.substr(0, kept);
}

void decompose(std::string_view text, std::vector<int32_t>& characters) {
  characters.clear();
  std::array<int32_t, 4> parts{};  // the longest canonical decomposition
  while (!text.empty()) {
    const int32_t character = take_character(text);
    if (character < 0x80) {
      characters.push_back(character);
      continue;
    }
    const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    for (utf8proc_ssize_t i = 0; i < count; ++i) characters.push_back(parts.at(i));
  }
  order_marks(characters);
}

std::string to_nfc(std::string_view text) {
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> characters;
  // Nothing reaches back past an ASCII character, so only the other runs, each with the character before it, can
  // change.
  for (const char* done = text.begin(); done != text.end();) {
    const char* first = std::find_if_not(done, text.end(), is_ascii);
    const char* last = std::find_if(first, text.end(), is_ascii);
    if (first != done) --first;
    result.append(done, first);
    decompose({first, last}, characters);
    characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kCompose));
    for (const int32_t character : characters) append_character(result, character);
    done = last;
  }
  return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
  return result;
}

}  // namespace wayra::tokenizer
