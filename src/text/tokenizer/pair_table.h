#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/keyed_hash.h"

namespace wayra::tokenizer {

// A hash table from two 32-bit numbers to a small value, in one allocation: a vocabulary has up to a million merges.
template <class Value>
class PairTable {
 public:
  // There is room for `capacity` pairs, and no more.
  explicit PairTable(size_t capacity = 0) : slots_(capacity + capacity / 2 + 1) {}

  // Returns the pair's value, which stays as it is if the pair had one.
  const Value& insert(uint32_t first, uint32_t second, Value value) {
    Slot& slot = slots_[position(pack(first, second))];
    if (slot.key == kFree) slot = {pack(first, second), value};
    return slot.value;
  }

  const Value* find(uint32_t first, uint32_t second) const {
    const Slot& slot = slots_[position(pack(first, second))];
    return slot.key == kFree ? nullptr : &slot.value;
  }

  void prefetch(uint32_t first, uint32_t second) const { __builtin_prefetch(&slots_[home(pack(first, second))]); }

 private:
  static constexpr uint64_t kFree = ~uint64_t{0};

  struct Slot {
    uint64_t key = kFree;
    Value value{};
  };

  static uint64_t pack(uint32_t first, uint32_t second) { return uint64_t{first} << 32 | second; }

  // Scaled to the table.
  size_t home(uint64_t key) const { return (keyed_hash(key) >> 32) * slots_.size() >> 32; }

  size_t position(uint64_t key) const {
    size_t index = home(key);
    while (slots_[index].key != key && slots_[index].key != kFree) index = index + 1 == slots_.size() ? 0 : index + 1;
    return index;
  }

  std::vector<Slot> slots_;
};

}  // namespace wayra::tokenizer
