#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/memory.h"
#include "base/portable.h"

namespace wayra::cpu {

// A Zen 3 core reads memory a third faster in four long streams than in one, and no faster in eight.
inline constexpr size_t kStreams = 4;

// Fetches the next piece of memory a little at each step of the work on this one, so that the two overlap. It may run
// past the end of an allocation: a prefetch cannot fault.
class Prefetcher {
 public:
  using Starts = std::array<uintptr_t, kStreams>;

  // `bytes` from each stream.
  Prefetcher(const Starts& starts, size_t bytes, size_t steps)
      : starts_(starts), end_(bytes), stride_(ceil_div(bytes, steps)) {}

  Prefetcher(const void* start, size_t bytes, size_t steps)
      : Prefetcher(spaced(reinterpret_cast<uintptr_t>(start), stream_bytes(bytes)), stream_bytes(bytes), steps) {}

  static Starts spaced(uintptr_t start, size_t gap) { return {start, start + gap, start + 2 * gap, start + 3 * gap}; }
  static size_t stream_bytes(size_t bytes) { return ceil_div(bytes, kStreams * kCacheLine) * kCacheLine; }

  void step() {
    for (due_ = std::min(due_ + stride_, end_); next_ < due_; next_ += kCacheLine) {
      for (const uintptr_t start : starts_) {
        __builtin_prefetch(reinterpret_cast<const void*>(start + next_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      }
    }
  }

 private:
  Starts starts_;
  size_t next_ = 0, due_ = 0, end_, stride_;
};

// All at once: for pieces that are read out of order or lie pages apart, where the processor's own prefetching does not
// follow.
inline void prefetch_floats(const float* values, size_t count) { Prefetcher(values, count * sizeof(float), 1).step(); }

}  // namespace wayra::cpu
