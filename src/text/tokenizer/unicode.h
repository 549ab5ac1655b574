#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// All text here is valid UTF-8.
namespace wayra::tokenizer {

inline bool continues_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// Removes the first character of `text`, which is not empty, and returns it.
int32_t take_character(std::string_view& text);
void append_character(std::string& text, int32_t character);

bool is_whitespace(int32_t character);
std::string_view without_leading_whitespace(std::string_view text);
std::string_view without_trailing_whitespace(std::string_view text);

// The characters of `text` in normal form D.
void decompose(std::string_view text, std::vector<int32_t>& characters);
std::string to_nfc(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace wayra::tokenizer
