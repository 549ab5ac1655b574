#ifndef WAYRA_KERNELS_VIEWS_H
#define WAYRA_KERNELS_VIEWS_H
#include "backends/portable/kernels/dialect.h"
BEGIN_DECLARATIONS

// How an element in memory becomes a 32-bit word, and back. All but the copies of bits give the word of an f32.
FIXED(kAsWord, 0);   // F32, or any 32 bits
FIXED(kAsI32, 1);    // converted
FIXED(kAsShort, 2);  // any 16 bits
FIXED(kAsF16, 3);
FIXED(kAsFiniteF16, 4);  // stores saturate
FIXED(kAsBF16, 5);
FIXED(kAsQ8_0, 6);
FIXED(kAsQ4_0, 7);

FIXED(kCacheBlock, 32);  // elements in a block of the last two

// A tensor of any strides, which are in bytes. In a quantized one, stride0 is from block to block.
STRUCT(PlainView) {
  Address data;
  i64 count;  // of a row's elements
  i64 stride0, stride1, stride2, stride3;
  int coding;
  int aligned;  // 1 if each row is whole runs of four adjacent elements, each aligned to its size
};

// An I32 vector, with its stride in elements.
STRUCT(PlainIndices) {
  Address data;
  i64 stride, count;
};

FIXED(kPieceFours, 4);  // runs of four elements that a thread holds at once
FIXED(kPieceElements, 4 * kPieceFours);

// How threads share a tensor. Each row is `parts` tasks, and each task has a team of 2^shift adjacent threads.
STRUCT(PlainWalk) {
  i64 extent1, extent2, rows, parts;
  int shift;
};

END_DECLARATIONS
#endif
