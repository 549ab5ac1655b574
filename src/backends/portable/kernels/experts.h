#ifndef WAYRA_KERNELS_EXPERTS_H
#define WAYRA_KERNELS_EXPERTS_H
#include "backends/portable/kernels/dialect.h"
BEGIN_DECLARATIONS

// Every tensor here is dense. A choice is an element of ids [used, tokens].

FIXED(kExpertThreads, 128);
FIXED(kMaxExperts, 2047);

// Picks each token's `used` largest logits, and weighs them by their softmax. It needs experts + used shared words.
STRUCT(RouteParameters) {
  Address logits, ids, weights;
  int experts, used;
};

// Lists the choices by expert in `order`, and cuts each expert's into `tiles` of four words: the expert, or -1 for ids
// that name none; its first place in `order`; and a count of at most `side`, which is 0 for the tiles left over.
STRUCT(GroupExpertsParameters) {
  Address ids, order, tiles;
  int choices, experts, side, tile_count;
};

// result [count, tokens] = residual + the sum of `products` [count, used, tokens] by their weights.
STRUCT(MixExpertsParameters) {
  Address products, weights, residual, result;
  int count, used;
};

END_DECLARATIONS
#endif
