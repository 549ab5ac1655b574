#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/text.h"

// Python's string operations. Each keeps the origin of every byte, and takes linear time.
namespace wayra::jinja {

enum class Side : uint8_t { left, right, both };
enum class Case : uint8_t {
  lower,
  upper,
  sentence,  // str.capitalize
  title,     // str.title: a word starts after any character that has no case
  words,     // Jinja's title filter: a word starts after a space, a hyphen or an opening bracket
};

// Byte offsets, or npos.
size_t find(std::string_view text, std::string_view needle, size_t start = 0);
size_t find_last(std::string_view text, std::string_view needle);

// Without `characters` or `separator`, white space is meant. A negative `limit` is none.
Text strip(const Text& text, Side side, std::optional<std::string_view> characters = {});
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t limit = -1);
std::vector<Text> split_from_right(const Text& text, std::optional<std::string_view> separator, int64_t limit);
std::vector<Text> split_lines(const Text& text, bool keep_ends = false);
std::vector<Text> split_characters(const Text& text);
Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit = -1);
Text change_case(const Text& text, Case wanted);
Text escape_html(const Text& text);

}  // namespace wayra::jinja
