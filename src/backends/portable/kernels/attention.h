#ifndef WAYRA_KERNELS_ATTENTION_H
#define WAYRA_KERNELS_ATTENTION_H
#include "backends/portable/kernels/views.h"
BEGIN_DECLARATIONS

FIXED(kPageKeys, 64);  // kPageTokens
FIXED(kMaxHeadSize, 576);
FIXED(kMaxGroupHeads, 8);  // query heads of one cache head that a group prepares, or decodes
FIXED(kNormLanes, 16);     // threads that sum the squares of a head
FIXED(kPairLanes, 64);     // and that turn it
FIXED(kNormWords, (kMaxGroupHeads + 1) * kNormLanes);

FIXED(kPromptThreads, 128);
FIXED(kPromptRows, 32);   // pairs of a token and a query head, in a group
FIXED(kPromptDepth, 32);  // elements of the queries and keys that are staged at a time
FIXED(kValueChunk, 64);   // likewise of the values
FIXED(kMaxValueChunks, 4);
FIXED(kPromptSharedWords, kPageKeys*(kValueChunk + kPromptRows) + 4 * kPromptThreads);

// Heads [size, heads, tokens] with dense rows, and the RMS norm of each if it has a weight.
STRUCT(HeadSource) {
  Address data, norm_weight;
  i64 head_stride, token_stride;  // in bytes
  float epsilon;
};

// All vectors are dense.
STRUCT(AttentionParameters) {
  HeadSource q, k, v;  // the last two have no data unless they are to be appended
  PlainView keys, values, result;
  Address frequencies, slots, sinks;  // slots are never null: lavapipe loads one even where a test rules it out
  Address positions, row_starts, page_starts, pages;
  Address partials;  // for each token, head and split: the weighted values, then the largest score and the total weight
  int heads, share;  // query heads in all, and for each cache head
  int tokens, sequences, cache_pages;
  int in_order;  // a token's slot is its index
  int pairs, halves;
  int window, causal, splits;
  float magnitude, scale, soft_cap;
};

END_DECLARATIONS
#endif
