#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace wayra::grammar {

inline constexpr int32_t kLastCharacter = 0x10FFFF;

// Both ends are included.
struct Range {
  int32_t low, high;

  auto operator<=>(const Range&) const = default;
};

// A set of code points, or of token ids.
class CharacterSet {
 public:
  CharacterSet() = default;
  explicit CharacterSet(std::vector<Range> ranges);
  CharacterSet(std::initializer_list<Range> ranges) : CharacterSet(std::vector<Range>(ranges)) {}

  static CharacterSet all() { return {{0, kLastCharacter}}; }

  CharacterSet without(const CharacterSet& other) const;
  CharacterSet complement() const { return all().without(*this); }
  bool contains(int32_t character) const;
  // Ascending, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }

  // The set's UTF-8: each entry has a range of values for each byte.
  std::vector<std::vector<Range>> utf8_sequences() const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace wayra::grammar
