#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

#include "text/jinja/limits.h"

namespace wayra::jinja {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
constexpr size_t kMaxCharacterBytes = 4;

utf8proc_int32_t point(char32_t code) { return static_cast<utf8proc_int32_t>(code); }

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(point(code));
  return category >= first && category <= last;
}

}  // namespace

Character character_at(std::string_view text, size_t start) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + start);
  if (bytes[0] < 0x80) return {bytes[0], 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - start), &code);
  return size > 0 ? Character{static_cast<char32_t>(code), static_cast<size_t>(size)} : Character{kReplacement, 1};
}

Character character_before(std::string_view text, size_t end) {
  for (size_t size = 1; size <= kMaxCharacterBytes && size <= end; ++size) {
    const Character character = character_at(text, end - size);
    if (character.size == size && (size > 1 || character.code < 0x80)) return character;
  }
  return {kReplacement, 1};
}

size_t count_characters(std::string_view text) {
  Budget::spend_steps(text.size() / 4);
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += character_at(text, at).size) ++count;
  return count;
}

size_t skip_characters(std::string_view text, size_t start, size_t count) {
  size_t at = start;
  for (; count > 0 && at < text.size(); --count) at += character_at(text, at).size;
  Budget::spend_steps((at - start) / 4);
  return at;
}

size_t skip_spaces(std::string_view text, size_t start) {
  size_t at = start;
  while (at < text.size() && is_space(character_at(text, at).code)) at += character_at(text, at).size;
  Budget::spend_steps(at - start);
  return at;
}

size_t end_without_spaces(std::string_view text) {
  size_t end = text.size();
  while (end > 0 && is_space(character_before(text, end).code)) end -= character_before(text, end).size;
  Budget::spend_steps(text.size() - end);
  return end;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, kMaxCharacterBytes> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(point(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string to_upper(char32_t code) {
  if (is_upper(code)) return to_utf8(code);
  // utf8proc maps case one to one, but its folding knows the expansions: ß is ss, and so SS.
  std::array<utf8proc_int32_t, 4> folded{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(point(code), folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1) return to_utf8(utf8proc_toupper(point(code)));
  std::string upper;
  for (utf8proc_ssize_t i = 0; i < count; ++i) upper += to_utf8(utf8proc_toupper(folded.at(i)));
  return upper;
}

std::string to_lower(char32_t code) { return code == U'İ' ? "i\u0307" : to_utf8(utf8proc_tolower(point(code))); }

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t code) { return utf8proc_category(point(code)) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return utf8proc_category(point(code)) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return utf8proc_category(point(code)) == UTF8PROC_CATEGORY_LL; }

}  // namespace wayra::jinja
