#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/memory.h"
#include "base/portable.h"

namespace wayra::cpu {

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
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      next_ += kCacheLine;
    } while (next_ != stop);
  }

 private:
  uintptr_t next_, end_, stride_;
};

}  // namespace wayra::cpu
