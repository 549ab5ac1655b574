#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"
#include "base/portable.h"

namespace wayra::cpu {
namespace {

constexpr size_t kSlabBytes = 128 * kHugePage;

}  // namespace

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    fail("cpu: cannot allocate {} MiB: {}; try a shorter context or a smaller model", bytes >> 20,
         std::generic_category().message(errno));
  }
  return {static_cast<std::byte*>(address), [bytes](std::byte* start) { munmap(start, bytes); }};
}

void prefer_huge_pages([[maybe_unused]] std::byte* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  if (bytes >= lead + kHugePage) madvise(start + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

std::shared_ptr<std::byte> WeightArena::allocate(size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || used_ + bytes > capacity_) {
    const size_t capacity = std::max(bytes, kSlabBytes) + kHugePage;
    slab = allocate_pages(capacity);
    prefer_huge_pages(slab.get(), capacity);
    slab_ = slab;
    capacity_ = capacity;
    used_ = -reinterpret_cast<uintptr_t>(slab.get()) % kHugePage;
  }
  used_ += bytes;
  return {slab, slab.get() + used_ - bytes};
}

void Scratch::reserve(size_t bytes) {
  if (bytes <= capacity_) return;
  memory_ = allocate_pages(std::bit_ceil(bytes));
  capacity_ = std::bit_ceil(bytes);
  prefer_huge_pages(memory_.get(), capacity_);
}

}  // namespace wayra::cpu
