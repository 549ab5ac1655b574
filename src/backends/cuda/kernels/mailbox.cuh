#pragma once

// Passes partial results from several thread blocks to the one that combines them, in a third of the time that a
// counter and fences take. A letter is 16 bytes, written and read as one, whose last word is never zero. Mailboxes are
// all zero between kernels.
//
// Only the block with the highest index may wait. Blocks start in order, so its senders have started by then, however
// few multiprocessors there are.

#include "backends/cuda/kernels/ptx.cuh"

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

// Waits for the letters in `count` mailboxes, hands them to `read` in order, and empties the mailboxes.
// kBatch loads are in flight at a time.
template <int kBatch, class Read>
WAYRA_DEVICE void collect(float4* mailboxes, int count, int stride, Read read) {
  for (int first = 0; first < count; first += kBatch) {
    float4 letters[kBatch];
    for (bool missing = true; missing;) {
      missing = false;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < count) letters[i] = peek(mailboxes + (first + i) * stride);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) missing |= first + i < count && __float_as_uint(letters[i].w) == 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= count) break;
      read(letters[i]);
      mailboxes[(first + i) * stride] = {};
    }
  }
}

}  // namespace wayra::cuda
