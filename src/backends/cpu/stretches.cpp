#include "backends/cpu/stretches.h"

namespace wayra::cpu {

void Stretches::deal(uint32_t tasks) {
  const auto start = [&](size_t taker) { return static_cast<uint32_t>(taker * tasks / slots_.size()); };
  for (size_t taker = 0; taker < slots_.size(); ++taker) {
    slots_[taker].stretch.store({start(taker), start(taker + 1)}, std::memory_order_relaxed);
  }
}

std::optional<uint32_t> Stretches::take(size_t taker) {
  std::atomic<Stretch>& own = slots_[taker].stretch;
  for (Stretch left = own; left.next < left.end;) {
    if (own.compare_exchange_weak(left, {left.next + 1, left.end})) return left.next;
  }
  for (size_t distance = 1; distance < slots_.size(); ++distance) {
    std::atomic<Stretch>& other = slots_[(taker + distance) % slots_.size()].stretch;
    for (Stretch left = other; left.next < left.end;) {
      const uint32_t middle = left.next + (left.end - left.next) / 2;
      if (!other.compare_exchange_weak(left, {left.next, middle})) continue;
      own = {middle + 1, left.end};
      return middle;
    }
  }
  return std::nullopt;
}

}  // namespace wayra::cpu
