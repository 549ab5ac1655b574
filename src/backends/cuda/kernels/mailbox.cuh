#pragma once

// Passes partial results from several thread blocks to the one that combines them, in a third of the time that a
// counter and fences take. A letter is 16 bytes, written and read as one, whose last word is never zero. Mailboxes are
// all zero between kernels.
//
// Only the block with the highest index may wait. Blocks start in order, so its senders have started by then, however
// few multiprocessors there are.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/mailbox.h"

namespace wayra::cuda {

WAYRA_DEVICE void post(float4* mailbox, float4 letter) {
  asm volatile(
      "{.reg .b64 low, high; .reg .b128 all; mov.b64 low, {%1, %2}; mov.b64 high, {%3, %4}; mov.b128 all, {low, high};"
      " st.relaxed.gpu.global.b128 [%0], all;}" ::"l"(mailbox),
      "f"(letter.x), "f"(letter.y), "f"(letter.z), "f"(letter.w)
      : "memory");
}

WAYRA_DEVICE float4 peek(const float4* mailbox) {
  float4 letter;
  asm volatile(
      "{.reg .b64 low, high; .reg .b128 all; ld.relaxed.gpu.global.b128 all, [%4]; mov.b128 {low, high}, all;"
      " mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high;}"
      : "=f"(letter.x), "=f"(letter.y), "=f"(letter.z), "=f"(letter.w)
      : "l"(mailbox)
      : "memory");
  return letter;
}

// Waits for the letters in `count` mailboxes, hands them to `read` kBatch at a time, and empties the mailboxes. The
// last batch is filled up with `nothing`.
template <int kBatch, class Read>
WAYRA_DEVICE void collect(float4* mailboxes, int count, float4 nothing, Read read) {
  static_assert(kBatch <= kMostLettersAtOnce);
#pragma unroll 1
  for (; count > 0; count -= kBatch, mailboxes += kBatch * kLetterStride) {
    const uint32_t unwanted = ~0U << min(count, kBatch);
    float4 letters[kBatch];
    // With a condition on each load, the assembler runs out of predicates and sends them a few at a time.
    for (uint32_t least = 0; least == 0;) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) letters[i] = peek(mailboxes + i * kLetterStride);
      least = ~0U;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) least = min(least, __float_as_uint(letters[i].w) | (unwanted & 1U << i));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i < count) mailboxes[i * kLetterStride] = {};
      if (i > 0 && i >= count) letters[i] = nothing;
    }
    read(letters);
  }
}

}  // namespace wayra::cuda
