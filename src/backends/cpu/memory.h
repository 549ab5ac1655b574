#pragma once

#include <cstddef>
#include <memory>

namespace wayra::cpu {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;

// Zeroed and aligned to a page. A page takes no memory until it is touched.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

// For the huge pages that lie wholly within the range.
void prefer_huge_pages(std::byte* start, size_t bytes);

// Packs weights side by side in huge pages, which spare a streaming read its address translations.
class WeightArena {
 public:
  // Zeroed, and aligned to a cache line. It may outlive the arena.
  std::shared_ptr<std::byte> allocate(size_t bytes);

 private:
  std::weak_ptr<std::byte> slab_;  // freed with the last weight in it
  size_t used_ = 0;
  size_t capacity_ = 0;
};

// Working memory that only ever grows.
class Scratch {
 public:
  // Keeps no contents.
  void reserve(size_t bytes);

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
};

}  // namespace wayra::cpu
