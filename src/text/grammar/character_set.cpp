#include "text/grammar/character_set.h"

#include <algorithm>

#include "text/tokenizer/unicode.h"

namespace wayra::grammar {
namespace {

// The last character of the first piece, if the range is not one product of byte ranges.
int32_t first_piece_end(Range range) {
  for (const int32_t last_of_length : {0x7F, 0x7FF, 0xFFFF}) {
    if (range.low <= last_of_length && last_of_length < range.high) return last_of_length;
  }
  if (range.high <= 0x7F) return range.high;
  for (const int32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((range.low | tail) == (range.high | tail)) break;
    if ((range.low & tail) != 0) return range.low | tail;
    if ((range.high & tail) != tail) return (range.high & ~tail) - 1;
  }
  return range.high;
}

void add_sequences(Range range, std::vector<std::vector<Range>>& sequences) {
  if (const int32_t end = first_piece_end(range); end != range.high) {
    add_sequences({range.low, end}, sequences);
    add_sequences({end + 1, range.high}, sequences);
    return;
  }
  std::string low, high;
  tokenizer::append_character(low, range.low);
  tokenizer::append_character(high, range.high);
  std::vector<Range>& sequence = sequences.emplace_back();
  for (size_t i = 0; i < low.size(); ++i) {
    sequence.push_back({static_cast<uint8_t>(low[i]), static_cast<uint8_t>(high[i])});
  }
}

}  // namespace

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range range : ranges) {
    if (!ranges_.empty() && range.low - 1 <= ranges_.back().high) {
      ranges_.back().high = std::max(ranges_.back().high, range.high);
    } else {
      ranges_.push_back(range);
    }
  }
}

CharacterSet CharacterSet::without(const CharacterSet& other) const {
  CharacterSet rest;
  for (Range range : ranges_) {
    auto hole = std::ranges::lower_bound(other.ranges_, range.low, {}, &Range::high);
    for (; hole != other.ranges_.end() && hole->low <= range.high; ++hole) {
      if (range.low < hole->low) rest.ranges_.push_back({range.low, hole->low - 1});
      range.low = hole->high + 1;
    }
    if (range.low <= range.high) rest.ranges_.push_back(range);
  }
  return rest;
}

bool CharacterSet::contains(int32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::high);
  return range != ranges_.end() && range->low <= character;
}

std::vector<std::vector<Range>> CharacterSet::utf8_sequences() const {
  constexpr Range kSurrogates{0xD800, 0xDFFF};
  std::vector<std::vector<Range>> sequences;
  for (const Range range : without({kSurrogates}).ranges_) add_sequences(range, sequences);
  return sequences;
}

}  // namespace wayra::grammar
