#ifndef WAYRA_KERNELS_READ_MEMORY_H
#define WAYRA_KERNELS_READ_MEMORY_H
#include "backends/portable/kernels/dialect.h"
BEGIN_DECLARATIONS

FIXED(kReadsOfThread, 8);  // of 16 bytes each

STRUCT(ReadMemoryParameters) {
  Address zeros;
  i64 groups;
};

END_DECLARATIONS
#endif
