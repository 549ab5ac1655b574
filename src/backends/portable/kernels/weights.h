// The layout of weights, which is the same for every format.
//
// A weight is a codebook, then tiles of 16 rows. A tile is a sequence of blocks of 256 columns; a block is a header and
// eight runs of 32 columns. The last block has only the runs that it needs. Headers and runs are a few words for each
// row. They are stored in pieces of 4, 2 or 1 words, each piece for all 16 rows in turn, so that threads with adjacent
// rows read adjacent memory. A header's pieces are single words.
//
// A header holds the scales, each with its offset, and then the details of each run, as a string of bits: the
// sub-scales, the sub-offsets, and what grid codes have beyond 8 bits.
//
// A run holds, where word i stands for columns 4i to 4i + 3, a byte each:
//   floats  the values
//   linear  with 8 bits, the 8 words less the zero. Otherwise, from a code's low bits up and as its width needs them:
//           4 bits of words 2j and 2j + 1 in word j; 2 bits of words 4j to 4j + 3 in word j; 1 bit of each in one word
//   table   the nibbles in order; the codebook has the two values for each byte
//   grid    the low byte of each code, then a word of signs. With 7 signs for 8 weights its top 4 bits hold the codes'
//           ninth bits, or else the sub-scale, in place of the header
#ifndef WAYRA_KERNELS_WEIGHTS_H
#define WAYRA_KERNELS_WEIGHTS_H
#include "backends/portable/kernels/dialect.h"
BEGIN_DECLARATIONS

FIXED(kTileRows, 16);
FIXED(kRunColumns, 32);
FIXED(kBlockRuns, 8);
FIXED(kBlockColumns, 256);
FIXED(kBoundWords, 2);  // end a tile: a bound on each row's weights, and padding that keeps tiles on cache lines

FIXED(kFamilyF32, 0);
FIXED(kFamilyF16, 1);
FIXED(kFamilyBf16, 2);
FIXED(kFamilyLinear, 3);
FIXED(kFamilyTable, 4);
FIXED(kFamilyGrid, 5);

FIXED(kScalingHalf, 0);
FIXED(kScalingE8M0, 1);
FIXED(kScalingE4M3, 2);

// See Affine for the terms. It reaches a kernel as constants that hold a field in each byte, in this order. If
// they are all 0, the kernel serves any format, and reads the same words from kFormatBytes before the weight.
FIXED(kFormatConstants, 5);
FIXED(kFormatBytes, 256);
STRUCT(Format) {
  int family;
  int bits;   // of a code
  int zero;   // the linear value that stands for 0
  int gain;   // a linear value is its code times this
  int width;  // weights that a grid code stands for
  int sign_bits;
  int scaling;
  int shift;
  int scale_runs;  // that share a scale
  int scale_bits;  // 16; 32 with an offset; 0 without either
  int run_groups;  // 1, or 2 if each half of a run has its own sub-scale
  int sub_bits;    // of a sub-scale, and of a sub-offset
  int sub_lowest;  // a sub-scale is sub_lowest + sub_step * its field
  int sub_step;
  int detail_bits;  // in the header, for each run
  int header_words;
  int run_words;
};

END_DECLARATIONS
#endif
