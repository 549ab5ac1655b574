#pragma once

// Where the letters of kernels/mailbox.cuh lie. A thread's are a fixed distance apart, so that one address serves all.

#include <cstddef>

#include "base/portable.h"

namespace wayra::cuda {

inline constexpr int kLetterStride = 32;
inline constexpr int kMostLettersAtOnce = 8;

// The first of the `letters` that each reader has.
WAYRA_PORTABLE int first_letter(unsigned reader, int letters) {
  return static_cast<int>(reader / kLetterStride * letters * kLetterStride + reader % kLetterStride);
}

// A reader may look past its last letter.
inline size_t mailbox_bytes(size_t readers, int letters) {
  return letters == 0 ? 0
                      : 16 * kLetterStride * (ceil_div<size_t>(readers, kLetterStride) * letters + kMostLettersAtOnce);
}

}  // namespace wayra::cuda
