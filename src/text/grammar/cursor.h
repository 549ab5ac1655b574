#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace wayra::grammar {

inline constexpr int kMaxGroupDepth = 128;
inline constexpr int kMaxRepetitions = 200'000;

struct Repetition {
  int64_t least = 0;
  std::optional<int64_t> most;
};

// What GBNF and regular expressions spell alike. The text is valid UTF-8. Errors do not say where they are.
struct Cursor {
  bool take(std::string_view text);
  void expect(std::string_view text);
  int32_t take_character();
  int32_t take_hex(size_t digits);
  std::optional<int32_t> take_number();
  // *, +, ?, {m}, {m,} or {m,n}
  std::optional<Repetition> take_repetition();

  std::string_view rest;
};

}  // namespace wayra::grammar
