#pragma once

// The instruction sets that kernels are compiled for: the best of each kind, and a baseline. Each one more would add
// as much compile time. Include this before any Highway header.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_DL | HWY_AVX2 | HWY_SSE2 | HWY_NEON_BF16 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
