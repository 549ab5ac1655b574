#ifndef WAYRA_KERNELS_SAMPLE_H
#define WAYRA_KERNELS_SAMPLE_H
#include "backends/portable/kernels/views.h"
BEGIN_DECLARATIONS

FIXED(kSampleThreads, 128);  // also the parts of a row, and the largest top-k
FIXED(kSampleSharedWords, 4 * kSampleThreads + 32);

STRUCT(SampleParameters) {
  PlainView logits, settings, result;
  Address bests;  // a sort entry for each part of each row
  int part_length;
  int draws;  // 0 in the launch that finds `bests`, which has a group for each part
};

END_DECLARATIONS
#endif
