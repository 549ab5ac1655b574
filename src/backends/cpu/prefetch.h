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

// Stays a window ahead of work that reads a range in order, and fetches each window as streams. It stops at the end of
// the range: what follows is another thread's.
class ReadAhead {
 public:
  ReadAhead() = default;
  ReadAhead(const void* start, size_t bytes)
      : next_(reinterpret_cast<uintptr_t>(start) + std::min(bytes, kWindow)),
        stream_end_(next_),
        end_(reinterpret_cast<uintptr_t>(start) + bytes) {}

  // For the work on the next `bytes` of the range.
  Prefetcher advance(size_t bytes, size_t steps) {
    if (next_ == stream_end_) {
      next_ = std::min(next_ + (kStreams - 1) * gap_, end_);
      gap_ = Prefetcher::stream_bytes(std::min(end_ - next_, kWindow));
      stream_end_ = next_ + gap_;
    }
    owed_ += bytes / kStreams;
    const size_t taken = std::min(owed_ / kCacheLine * kCacheLine, stream_end_ - next_);
    owed_ -= taken;
    next_ += taken;
    return {Prefetcher::spaced(next_ - taken, gap_), taken, steps};
  }

 private:
  // Two must fit the second-level cache. Shorter streams are slower, and so are those a multiple of 4 KiB apart.
  static constexpr size_t kWindow = 74 << 10;

  uintptr_t next_ = 0, stream_end_ = 0, end_ = 0;  // the first two are of the first stream
  size_t gap_ = 0, owed_ = 0;
};

}  // namespace wayra::cpu
