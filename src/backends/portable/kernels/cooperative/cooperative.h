// The kernels of this folder are GLSL, and use Vulkan's cooperative matrices: f16 operands, summed in f32.
#ifndef WAYRA_KERNELS_COOPERATIVE_H
#define WAYRA_KERNELS_COOPERATIVE_H
#include "backends/portable/kernels/products.h"
BEGIN_DECLARATIONS

FIXED(kGroupRows, 128);   // of weights
FIXED(kStepColumns, 64);  // that a group holds at a time
FIXED(kStepQuads, kStepColumns / 8);

// A packed row of activations is whole steps of f16, and then this much, which begins with the f32 that they are to be
// multiplied by. Each four is in the order 0, 2, 1, 3, in which codes are cheapest to decode.
FIXED(kPackedTailBytes, 128);

FIXED(kAttendedRows, 64);  // pairs of a token and a query head, in a group
FIXED(kAttentionThreads, 2 * kAttendedRows);

STRUCT(PackParameters) {
  ProductParameters product;
  Address packed;  // [row, batches, tokens]
};

// With `split_steps`, axis 2 counts parts of the columns, each of that many steps, in place of the batches.
STRUCT(SplitProductParameters) {
  ProductParameters product;
  int split_steps;
};

END_DECLARATIONS
#endif
