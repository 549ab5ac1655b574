#ifndef WAYRA_KERNELS_PRODUCTS_H
#define WAYRA_KERNELS_PRODUCTS_H
#include "backends/portable/kernels/views.h"
#include "backends/portable/kernels/weights.h"
BEGIN_DECLARATIONS

// Activations are the first four values of op::Unary::Kind, or one of these.
FIXED(kNoActivation, -1);
FIXED(kClampedSwiglu, -2);

FIXED(kMaxMatvecTokens, 4);
FIXED(kStagedColumns, 16);  // activations that share a scale
FIXED(kStagedWords, 6);     // their codes, scale and sum

// A loaded matrix or stack, and where its products go. With no rows it is absent.
STRUCT(Projection) {
  Address weights, bias, result;
  i64 token_stride;  // of the output; strides are in elements
  int rows;
  int second_format;  // 1 if it has the matvec's other format
};

// For each token and batch, a row of x times one matrix of each projection. That is first_matrix + batch / share; or,
// with `ids` [batches, tokens], the one that the id names. If `gated`, the products with `a` and `b` make one output,
// a's.
STRUCT(ProductParameters) {
  Projection a, b, c;
  Address x;  // rows of whole runs, aligned to 16 bytes
  Address norm_weight, residual, ids;
  Address order, tiles;  // in place of `ids` for the tiled kernels: see experts.h
  i64 x_token_stride, x_batch_stride, output_batch_stride;
  int columns, tokens, batches, matrices, first_matrix, share;
  int activation, gated;
  int aligned;  // 1 if outputs, biases and the residual can be taken four at a time
  float epsilon;
  int slice_shift;   // matvec: 2^slice_shift teams share a tile's columns
  int chunk_blocks;  // matvec: of x, in shared memory at a time; a power of two, and at least a block for each slice
};

// ids [count, a, b] pick rows of the matrices of a table.
STRUCT(WeightRowsParameters) {
  PlainWalk walk;  // a part is a run
  Address weights;
  PlainView ids, result;
  int first_row, rows;  // that this part of the table has
};

END_DECLARATIONS
#endif
