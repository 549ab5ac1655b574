#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/prefetch.h"
#include "wayra/type.h"

namespace wayra::cpu {

// The most rows of weights in one product. Every panel height divides it.
inline constexpr int kStripRows = 64;

// Tokens that share each weight while it is in a register.
inline constexpr int kTileTokens = 4;

struct ProductShape {
  int64_t length;  // of a row
  int tokens;
};

// The product of one weight type's panels with activations, for one instruction set. A result depends only on its own
// row and token.
struct Product {
  int panel_rows;
  int block;           // weights of a row in a block
  size_t block_bytes;  // of a panel's block
  size_t input_bytes;  // of one token's activations for a block

  // Converts one token's activations, and puts them in their places among `inputs`.
  void (*prepare)(const float* x, int token, const ProductShape& shape, std::byte* inputs);

  // Multiplies `count` adjacent panels into sums[token][kStripRows]. `ahead` is of a range that they continue.
  void (*multiply)(const std::byte* panels, int count, const std::byte* inputs, const ProductShape& shape, float* sums,
                   ReadAhead& ahead);
};

// For the best instruction set that this processor has.
Product product_for(Type type);

}  // namespace wayra::cpu
