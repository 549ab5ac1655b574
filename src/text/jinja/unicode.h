#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Code points, classified as Python classifies them.
namespace wayra::jinja {

// A byte that is not UTF-8 counts as one U+FFFD.
struct Character {
  char32_t code;
  size_t size;
};

Character character_at(std::string_view text, size_t start);
Character character_before(std::string_view text, size_t end);
size_t count_characters(std::string_view text);
// The offset `count` characters after `start`, or the text's size.
size_t skip_characters(std::string_view text, size_t start, size_t count);
// The first offset from `start` that is not white space, and the end of the last character that is not.
size_t skip_spaces(std::string_view text, size_t start);
size_t end_without_spaces(std::string_view text);

std::string to_utf8(char32_t code);
// One character may become several.
std::string to_upper(char32_t code);
std::string to_lower(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

}  // namespace wayra::jinja
