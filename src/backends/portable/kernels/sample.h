#ifndef WAYRA_KERNELS_SAMPLE_H
#define WAYRA_KERNELS_SAMPLE_H
#include "backends/portable/kernels/views.h"
BEGIN_DECLARATIONS

FIXED(kSampleThreads, 128);  // at most. A row has a part for each
FIXED(kSampleTopK, 128);     // the largest
FIXED(kSampleLanes, 16);     // threads in the second round of a reduction

STRUCT(SampleParameters) {
  PlainView logits, settings, result;
  Address bests;  // a sort entry for each part of each row
  int part_length;
  int draws;  // 0 in the launch that finds `bests`, which has a group for each part
};

END_DECLARATIONS
#endif
