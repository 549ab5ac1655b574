#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/prefetch.h"

namespace wayra::cpu {

// Where the blocks of some panels lie, in the order of their use.
class BlockList {
 public:
  static BlockList adjacent(std::byte* start, size_t block_bytes) {
    return {start, block_bytes, kStreams * block_bytes};
  }

  // Dealt out in turns to kStreams planes, so that reading them in order reads that many long streams of memory.
  static BlockList dealt(std::byte* start, size_t block_bytes, size_t count) {
    return {start, plane_bytes(block_bytes, count), block_bytes};
  }

  static size_t plane_bytes(size_t block_bytes, size_t count) {
    return round_up(ceil_div(count, kStreams) * block_bytes, kCacheLine);
  }

  std::byte* operator[](size_t index) const {
    return start_ + (first_ + index) % kStreams * gap_ + (first_ + index) / kStreams * stride_;
  }

  BlockList from(size_t index) const {
    BlockList rest = *this;
    rest.first_ += index;
    return rest;
  }

  // For work on the first `count` blocks in order: it stays `lead` blocks and memory's latency ahead of that.
  Prefetcher keep_ahead(size_t count, size_t lead, size_t steps) const {
    constexpr size_t kLatencyBytes = 256;  // of a plane; more would crowd the first-level cache
    return from(lead + kStreams - 1).fetch_planes(count, kLatencyBytes, steps);
  }

  // For all of the first `count` blocks.
  Prefetcher fetch(size_t count, size_t steps) const { return fetch_planes(count + kStreams - 1, 0, steps); }

 private:
  BlockList(std::byte* start, size_t gap, size_t stride) : start_(start), gap_(gap), stride_(stride) {}

  // All planes advance at once, each a little behind the one whose turn comes before its own. Adjacent blocks are
  // copies that were just written, and are in cache.
  Prefetcher fetch_planes(size_t count, size_t skip, size_t steps) const {
    const size_t share = stride_ / kStreams;
    const uintptr_t next = reinterpret_cast<uintptr_t>(start_) + first_ * share + skip;
    return {Prefetcher::spaced(next, gap_ - share), gap_ < stride_ ? 0 : count * share, steps};
  }

  std::byte* start_;
  size_t gap_, stride_;  // to the next block, and to the one kStreams later
  size_t first_ = 0;
};

}  // namespace wayra::cpu
