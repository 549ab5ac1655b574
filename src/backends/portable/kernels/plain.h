// The parameters of the kernels named plain_*, which run any plain op on any layout.
#ifndef WAYRA_KERNELS_PLAIN_H
#define WAYRA_KERNELS_PLAIN_H
#include "backends/portable/kernels/views.h"
BEGIN_DECLARATIONS

// Which row of one tensor goes to which of the other.
FIXED(kRouteStraight, 0);
FIXED(kRouteGather, 1);
FIXED(kRouteScatter, 2);
FIXED(kRouteAppend, 3);

FIXED(kPlainPageShift, 6);  // of kPageTokens

STRUCT(PlainCopyParameters) {
  PlainWalk walk;
  PlainView source, target, ids;
  Address order;  // for a scatter of several rows: the stable Argsort of the ids, dense
  i64 id_limit;
  int route;
};

// `source` has its first two axes swapped. A thread takes a square of 4 x 4 elements, and a task is a tile of them.
STRUCT(PlainTransposeParameters) {
  PlainWalk walk;
  PlainView source, target;
  int patch_shift;  // 32 threads take a patch with 2^this squares along the source's rows
  int tile_shift;   // and a tile has 2^this patches along them
};

STRUCT(PlainMapParameters) {
  PlainWalk walk;
  PlainView x, other, result;  // `other` has no data for a Unary
  int kind;
  float a, b;
};

FIXED(kElementFill, 0);
FIXED(kElementWholeFill, 1);
FIXED(kElementRepeat, 2);
FIXED(kElementTri, 3);
FIXED(kElementMask, 4);
FIXED(kElementRope, 5);

STRUCT(PlainFill) {
  i64 whole_first, whole_step;
  float first, first_rest, rise, rise_rest;  // each double as the sum of two floats
};

STRUCT(PlainMask) {
  PlainView masks;
  PlainIndices rows;
  i64 mask_rows;
};

STRUCT(PlainRope) {
  PlainView positions, frequencies;
  PlainIndices pair_axes;
  i64 axes;
  int halves;
  float magnitude;
};

STRUCT(PlainElementsParameters) {
  PlainWalk walk;
  PlainView x, result;
  int kind;
  i64 extent1, extent2, extent3;  // of x
  i64 lowest, highest;
  PlainFill fill;
  PlainMask mask;
  PlainRope rope;
};

// (x - mean) * min(rsqrt(sum of squares * share + epsilon), most) * weight + bias + residual. The last three are dense
// F32, and may have no data.
STRUCT(PlainNormParameters) {
  PlainWalk walk;
  PlainView x, result, weight, bias, residual;
  int centered;
  float share, epsilon, most;
};

STRUCT(PlainSoftmaxParameters) {
  PlainWalk walk;
  PlainView x, mask, result;
  float scale;
};

// Each part of a row has `reach` elements, and gives one of the result.
STRUCT(PlainReduceParameters) {
  PlainWalk walk;
  PlainView x, result;
  i64 reach;
  int argmax;  // then the result is an index, or a sort entry if there are several parts
  float divisor;
};

STRUCT(PlainScanParameters) {
  PlainWalk walk;
  PlainView x, result;
  i64 reach;
  Address totals;  // with several parts: the sum up to the end of each, dense
};

// Sort entries are pairs of a key and an index, in dense rows.
STRUCT(PlainEntries) {
  Address data;
  i64 count;
};

// Sorts each part of 2^span_shift elements, and keeps its first `keep`. The source is `x` unless there are entries, and
// likewise the target.
STRUCT(PlainSortParameters) {
  PlainWalk walk;
  PlainView x, result;
  PlainEntries source, target;
  int span_shift, keep;
  int falling, integers;
};

// Merges each two sorted runs of `run` entries, and keeps the first `keep`.
STRUCT(PlainMergeParameters) {
  PlainWalk walk;
  PlainView result;
  PlainEntries source, target;
  i64 run, keep;
};

STRUCT(PlainSolveParameters) {
  PlainWalk walk;
  PlainView l, b, result;
};

FIXED(kPlainTile, 64);  // rows of each factor, for 256 threads
FIXED(kPlainTileDepth, 16);
FIXED(kPlainTilePitch, kPlainTile + 4);  // in shared memory

STRUCT(PlainProductParameters) {
  PlainWalk walk;
  PlainView a, x, ids, result;  // `ids` has no data for a MatMul
  i64 experts, rows;
  i64 share2, share3;  // matrices of x to one of `a`
  i64 reach;           // columns in one split of the sum; each is a matrix on the result's last axis
  int splits;
};

STRUCT(PlainAttentionParameters) {
  PlainWalk walk;
  PlainView q, keys, values, sinks, result;
  PlainIndices positions, row_starts, page_starts, pages;
  i64 share, cache_pages;  // query heads to a cache head
  int key_shift;           // 2^this threads take one key
  int window, causal;
  float scale, soft_cap;
};

STRUCT(PlainRecurrence) {
  PlainIndices row_starts, loads, saves;
  PlainView states;
  i64 slots;
};

// The first launch gives the result, and copies the loaded states aside. The second, `saving`, may then overwrite them.
STRUCT(PlainConvolutionParameters) {
  PlainWalk walk;
  PlainView x, taps, loaded, result;
  PlainRecurrence recurrence;
  int saving;
};

STRUCT(PlainDeltaParameters) {
  PlainWalk walk;
  PlainView q, k, v, log_decay, beta, result;
  PlainRecurrence recurrence;  // the states have their first two axes swapped
  Address spilled;             // for each task, the elements of its column that the team's registers do not hold
  i64 key_heads;
  int tiled;
  float epsilon;
};

END_DECLARATIONS
#endif
