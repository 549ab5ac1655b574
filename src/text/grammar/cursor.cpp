#include "text/grammar/cursor.h"

#include <charconv>

#include "base/error.h"
#include "base/printable.h"
#include "text/grammar/character_set.h"
#include "text/tokenizer/unicode.h"

namespace wayra::grammar {

bool Cursor::take(std::string_view text) {
  if (!rest.starts_with(text)) return false;
  rest.remove_prefix(text.size());
  return true;
}

void Cursor::expect(std::string_view text) {
  if (take(text)) return;
  require(!rest.empty(), "expected '{}' before the end", printable(text));
  fail("expected '{}' at '{}'", printable(text), printable(rest, 20));
}

int32_t Cursor::take_character() {
  require(!rest.empty(), "a string, a class or an escape is not closed");
  return tokenizer::take_character(rest);
}

int32_t Cursor::take_hex(size_t digits) {
  const std::string_view text = rest.substr(0, digits);
  uint32_t value = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value, 16).ptr;
  require(static_cast<size_t>(end - text.data()) == digits && value <= kLastCharacter,
          "'{}' is not a character in {} hexadecimal digits", printable(text), digits);
  rest.remove_prefix(digits);
  return static_cast<int32_t>(value);
}

std::optional<int32_t> Cursor::take_number() {
  constexpr size_t kMaxDigits = 9;
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  if (digits.empty()) return std::nullopt;
  require(digits.size() <= kMaxDigits, "the number {} is too large", printable(digits, 20));
  int32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  rest.remove_prefix(digits.size());
  return value;
}

std::optional<Repetition> Cursor::take_repetition() {
  if (take("*")) return Repetition{0, std::nullopt};
  if (take("+")) return Repetition{1, std::nullopt};
  if (take("?")) return Repetition{0, 1};
  if (!take("{")) return std::nullopt;
  const auto count = [this]() -> std::optional<int64_t> {
    while (take(" ")) continue;
    const std::optional<int32_t> number = take_number();
    require(number.value_or(0) <= kMaxRepetitions, "a repetition is past the limit of {}", kMaxRepetitions);
    while (take(" ")) continue;
    return number;
  };
  const std::optional<int64_t> least = count();
  require(least.has_value(), "expected a number after '{{'");
  const Repetition repetition{*least, take(",") ? count() : least};
  expect("}");
  require(*least <= repetition.most.value_or(*least), "a repetition's bounds are in the wrong order");
  return repetition;
}

}  // namespace wayra::grammar
