#pragma once

// How a kernel overlaps its neighbours under PDL. Kernels see an Overlap; kernels/entry.cuh carries it out.

#include <cstddef>
#include <cstdint>

namespace wayra::cuda {

// Weights to bring into the L2 cache while memory would otherwise be idle.
struct Prefetch {
  // A part of every stretch of this many bytes is fetched, so that all blocks that use the weights gain alike.
  static constexpr int kStride = 32 << 10;

  const std::byte* matrices[2] = {};
  int stretches = 0;  // of each matrix
  int bytes = 0;      // of each stretch
  int pause = 0;  // nanoseconds after each stretch; with one, a single warp fetches, and lets other reads in between
};

// A kernel ends a microsecond after its last store, and later still if one block lags. So it also sends its outputs to
// a relay: memory filled with kNotYetSent, where the next kernel takes each value as it appears. The kernel after that
// fills the relay again.
struct Relay {
  static constexpr uint32_t kNotYetSent = ~0U;  // arithmetic gives no NaN with a sign
  static constexpr int kMaxInputs = 5;
  static constexpr int kMaxOutputs = 3;

  bool receives = false;
  bool sends = false;
  bool waits_late = false;  // the receiver needs nothing else that the sender writes, so it need only wait to write
  // In floats, from a tensor to its copy in a relay. An input from an earlier kernel has none: it is there as soon as
  // any relayed value is.
  int64_t input_shifts[kMaxInputs] = {};
  int64_t output_shifts[kMaxOutputs] = {};
  int64_t logits_shift = 0;  // for Traffic::logits
};

struct Overlap {
  // Only a kernel with `receive` has the moments after the first.
  enum Moment : uint8_t { before_input, at_input, after_input, at_end, kMoments };

  // When a kernel with `receive` lets the next one start.
  enum class Release : uint8_t { at_start, at_input, after_wait };

  // What every kernel reads comes first, within one line of the constant cache.
  // With `waits_first`, what `prepare` reads may still be changing, so it comes after the wait or after what is
  // relayed.
  bool waits_first = false;
  bool has_input = false;  // from a kernel that has ended before this one starts
  Release release = Release::at_start;
  uint8_t prefetch_moments = 0;  // a bit for each that has something to fetch
  int refilled_pieces[2] = {};   // of 16 bytes

  // A warp waits for one of these floats before it asks for all, which keeps polling from slowing the sender.
  const float* watched = nullptr;
  int watched_mask = 0;

  Relay relay;
  std::byte* refilled[2] = {};  // the second for logits
  Prefetch prefetches[kMoments];
};

}  // namespace wayra::cuda
