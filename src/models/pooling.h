#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace wayra {

// How an encoder's rows, one for each token, become its result. Numbered as GGUF's pooling_type.
enum class Pooling : uint8_t {
  none,  // every row
  mean,
  cls,   // the first
  last,  // the last
  rank,  // a classifier's scores for the first
};

// As --pooling spells them, in the same order.
inline constexpr std::array<std::string_view, 5> kPoolingNames{"none", "mean", "cls", "last", "rank"};

}  // namespace wayra
