#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/portable.h"

// For tables whose keys come from a file or a request. With a hash that it could predict, an input could put all its
// keys in one place and take quadratic time. These differ from process to process, so no result may depend on them.
namespace wayra {

std::array<uint64_t, 2> draw_hash_secret();
inline const std::array<uint64_t, 2> kHashSecret = draw_hash_secret();

inline uint64_t folded_product(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t keyed_hash(uint64_t number) {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;  // spreads the bits evenly, whatever the secret is
  return folded_product(folded_product(number ^ kHashSecret[0], kHashSecret[1]), kGolden);
}

inline uint64_t keyed_hash(std::string_view text) {
  uint64_t state = folded_product(text.size() ^ kHashSecret[0], kHashSecret[1]);
  for (; text.size() > 8; text.remove_prefix(8)) {
    state = folded_product(state ^ load_unaligned<uint64_t>(text.data()), kHashSecret[1]);
  }
  // The last one to eight bytes, in loads that may overlap.
  const size_t size = text.size();
  const auto byte = [&](size_t index) { return uint64_t{static_cast<uint8_t>(text[index])}; };
  const auto word = [&](size_t index) { return uint64_t{load_unaligned<uint32_t>(&text[index])}; };
  if (size >= 4) return keyed_hash(state ^ (word(0) << 32 | word(size - 4)));
  return size == 0 ? state : keyed_hash(state ^ (byte(0) << 16 | byte(size / 2) << 8 | byte(size - 1)));
}

struct KeyedHash {
  size_t operator()(std::string_view text) const { return keyed_hash(text); }
};

}  // namespace wayra
