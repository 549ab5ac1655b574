#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/memory.h"
#include "base/portable.h"

namespace wayra::cpu {

inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// Fetches the next piece of memory a little at each step of the work on this one, so that the two overlap. It may run
// past the end of an allocation: a prefetch cannot fault.
class Prefetcher {
 public:
  Prefetcher(const void* start, size_t bytes, size_t steps)
      : next_(reinterpret_cast<uintptr_t>(start)),
        end_(next_ + bytes),
        stride_(round_up(ceil_div(bytes, steps), kCacheLine)) {}

  void step() {
    if (next_ >= end_) return;
    const uintptr_t stop = next_ + stride_;
    do {
      prefetch(next_);
      next_ += kCacheLine;
    } while (next_ != stop);
  }

 private:
  uintptr_t next_, end_, stride_;
};

// The same with no branch, for the innermost loops. The work reads `vectors` in all.
class PacedPrefetcher {
 public:
  PacedPrefetcher(const void* start, size_t bytes, size_t vectors)
      : next_(reinterpret_cast<uintptr_t>(start)), stride_(vectors == 0 ? 0 : ceil_div(bytes, vectors)) {}

  template <size_t kVectors, size_t kVectorBytes>
  void step() {
    for (size_t offset = 0; offset < kVectors * kVectorBytes; offset += kCacheLine) prefetch(next_ + offset);
    next_ += kVectors * stride_;
  }

 private:
  uintptr_t next_, stride_;
};

}  // namespace wayra::cpu
