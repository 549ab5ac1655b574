#pragma once

// Hopper's warpgroup matrix instructions. Four warps multiply together, each holding 16 of the 64 rows.

#include "backends/cuda/kernels/ptx.cuh"

namespace wayra::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kCompiledWithWgmma = true;
#define WAYRA_WGMMA_ASM(...) asm volatile(__VA_ARGS__)
#else
inline constexpr bool kCompiledWithWgmma = false;
#define WAYRA_WGMMA_ASM(...) __trap()
#endif

// Describes a panel laid out by `swizzled` and aligned to 1024 bytes. Adding n moves it by n pieces of 16 bytes.
WAYRA_DEVICE uint64_t panel_descriptor(const std::byte* panel) {
  constexpr uint64_t kEightRows = 1024 / 16;
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  return (shared_address(panel) & 0x3ffff) >> 4 | kEightRows << 16 | kEightRows << 32 | kSwizzle128;
}

// Comes between any change to an operand's registers and the wgmma that reads them.
WAYRA_DEVICE void wgmma_begin() { WAYRA_WGMMA_ASM("wgmma.fence.sync.aligned;" :: : "memory"); }
WAYRA_DEVICE void wgmma_commit() { WAYRA_WGMMA_ASM("wgmma.commit_group.sync.aligned;" :: : "memory"); }

template <int kPending>
WAYRA_DEVICE void wgmma_wait() {
  WAYRA_WGMMA_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of these registers across the fence or wait next to it.
template <int kCount>
WAYRA_DEVICE void pin(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
WAYRA_DEVICE void pin(uint32_t (&values)[kCount]) {
#pragma unroll
  for (uint32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

// The sums come first among the operands, so these lists serve every width.
#define WAYRA_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define WAYRA_NAMES_16 WAYRA_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WAYRA_NAMES_32 WAYRA_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WAYRA_NAMES_64                                                               \
  WAYRA_NAMES_32                                                                     \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WAYRA_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define WAYRA_SUMS_8(i) WAYRA_SUMS_4(i), WAYRA_SUMS_4((i) + 4)
#define WAYRA_SUMS_16(i) WAYRA_SUMS_8(i), WAYRA_SUMS_8((i) + 8)
#define WAYRA_SUMS_32(i) WAYRA_SUMS_16(i), WAYRA_SUMS_16((i) + 16)
#define WAYRA_SUMS_64(i) WAYRA_SUMS_32(i), WAYRA_SUMS_32((i) + 32)
#define WAYRA_WGMMA(width, count, a_and_b, transposed)                                               \
  WAYRA_WGMMA_ASM("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.f16.f16 {" WAYRA_NAMES_##count \
                  "}, " a_and_b ", 1, 1, 1, " transposed ";" : WAYRA_SUMS_##count(0) : "r"(a[0]),    \
                  "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposed}))

// sums[64 x kWidth] += a[64 x 16] * b[16 x kWidth]. The rows of b's panel are its columns, or with kTransposed its
// rows.
template <int kWidth, bool kTransposed = false>
WAYRA_DEVICE void wgmma(float* sums, const uint32_t (&a)[4], uint64_t b) {
  static_assert(kWidth == 16 || kWidth == 32 || kWidth == 64 || kWidth == 128);
  if constexpr (kWidth == 16) WAYRA_WGMMA(16, 8, "{%8, %9, %10, %11}, %12", "%13");
  if constexpr (kWidth == 32) WAYRA_WGMMA(32, 16, "{%16, %17, %18, %19}, %20", "%21");
  if constexpr (kWidth == 64) WAYRA_WGMMA(64, 32, "{%32, %33, %34, %35}, %36", "%37");
  if constexpr (kWidth == 128) WAYRA_WGMMA(128, 64, "{%64, %65, %66, %67}, %68", "%69");
}

// The same for a width of 64 with `a` in shared memory too. Without kAdd, it overwrites the sums.
template <bool kAdd>
WAYRA_DEVICE void wgmma_shared(float* sums, uint64_t a, uint64_t b) {
  WAYRA_WGMMA_ASM("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" WAYRA_NAMES_32
                  "}, %32, %33, %34, 1, 1, 0, 0;" : WAYRA_SUMS_32(0) : "l"(a),
                  "l"(b), "n"(int{kAdd}));
}

}  // namespace wayra::cuda
