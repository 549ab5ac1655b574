#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace wayra::cpu {

// Shares out tasks so that each taker works through adjacent ones, and its streams of memory run on from one to the
// next. A taker that runs out takes the later half of another's.
class Stretches {
 public:
  explicit Stretches(int takers) : slots_(takers) {}

  void deal(uint32_t tasks);
  std::optional<uint32_t> take(size_t taker);

 private:
  struct alignas(uint64_t) Stretch {
    uint32_t next, end;
  };

  // Processors fetch cache lines in pairs.
  struct alignas(128) Slot {
    std::atomic<Stretch> stretch;
  };

  std::vector<Slot> slots_;
};

}  // namespace wayra::cpu
