#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/block_list.h"
#include "device/program.h"
#include "wayra/type.h"

namespace wayra::cpu {

// The most rows of weights in one product. Every panel height divides it.
inline constexpr int kStripRows = 64;

// Tokens that share each weight while it is in a register.
inline constexpr int kTileTokens = 4;

// Up to this many tokens the weights' way from memory is the limit, so they are read in order. With more, the panels of
// a strip share each piece of the inputs while it is in cache.
inline constexpr int kFewTokens = 16;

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

  // Multiplies the first `count` panels into sums[token][kStripRows], and begins to fetch what follows them.
  void (*multiply)(const BlockList& panels, int count, const std::byte* inputs, const ProductShape& shape, float* sums);

  bool compact = false;  // its blocks must be adjacent
};

// For the best instruction set that this processor has. Both phases read the same panels.
Product product_for(Type type, Phase phase);

}  // namespace wayra::cpu
