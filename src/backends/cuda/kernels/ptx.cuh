#pragma once

// Single instructions that CUDA C++ has no spelling for, and warp-wide reductions.

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "base/portable.h"

#define WAYRA_DEVICE __device__ __forceinline__

namespace wayra::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

WAYRA_DEVICE int lane_index() { return threadIdx.x % kWarp; }

// Tells the compiler that the whole warp agrees on a value, which can then take a uniform register.
WAYRA_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// The same for a struct in shared memory. After a plain load, the assembler guards each branch on it against
// divergence.
template <class T>
WAYRA_DEVICE T load_uniform(const T& shared) {
  constexpr int kWords = sizeof(T) / 4;
  const uint32_t own = reinterpret_cast<const uint32_t*>(&shared)[min(lane_index(), kWords - 1)];
  uint32_t words[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = __shfl_sync(kAllLanes, own, i);
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

WAYRA_DEVICE int warp_index() { return uniform(threadIdx.x / kWarp); }

WAYRA_DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <class T>
WAYRA_DEVICE T& at(std::byte* address) {
  return *reinterpret_cast<T*>(address);
}

template <class T>
WAYRA_DEVICE T at(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

// Adjacent floats that move as one.
template <int kWidth>
struct alignas(4 * kWidth) Floats {
  float at[kWidth];

  static WAYRA_DEVICE Floats load(const float* from) { return *reinterpret_cast<const Floats*>(from); }
  WAYRA_DEVICE void store(float* to) const { *reinterpret_cast<Floats*>(to) = *this; }
};

WAYRA_DEVICE float value_or(const float* array, int64_t index, float absent = 0) {
  return array != nullptr ? array[index] : absent;
}

// For a dividend below 2^20, in a fifth of the instructions of an integer division.
WAYRA_DEVICE int small_quotient(int dividend, int divisor) {
  return __float2int_rz(__fdividef(dividend + 0.5F, divisor));
}

// The last index below `end` for which `holds`, given that it does for 0 and, once false, stays so.
template <class Holds>
WAYRA_DEVICE int last_that_holds(int end, Holds holds) {
  int index = 0;
  while (index + 1 < end) {
    const int middle = (index + end) / 2;
    (holds(middle) ? index : end) = middle;
  }
  return index;
}

WAYRA_DEVICE half2 as_half2(uint32_t bits) { return *reinterpret_cast<half2*>(&bits); }
WAYRA_DEVICE uint32_t as_bits(half2 value) { return *reinterpret_cast<uint32_t*>(&value); }
WAYRA_DEVICE uint32_t pack_halves(float low, float high) { return as_bits(__floats2half2_rn(low, high)); }

// Picks four of eight bytes by the low four nibbles of `selectors`. Unlike in __byte_perm, a nibble's top bit counts:
// it fills the byte with the top bit of the one picked.
WAYRA_DEVICE uint32_t permute(uint64_t bytes, uint32_t selectors) {
  asm("prmt.b32 %0, %1, %2, %0;"
      : "+r"(selectors)
      : "r"(static_cast<uint32_t>(bytes)), "r"(static_cast<uint32_t>(bytes >> 32)));
  return selectors;
}

// Keeps NaN, which fminf and fmaxf would not.
WAYRA_DEVICE half saturate_half(float value) {
  constexpr float kLargest = 65504;
  return __float2half_rn(fabsf(value) > kLargest ? copysignf(kLargest, value) : value);
}

// Over each group of kLanes adjacent lanes.
template <int kLanes = kWarp>
WAYRA_DEVICE float lanes_sum(float value) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) value += __shfl_xor_sync(kAllLanes, value, mask);
  return value;
}

template <int kLanes = kWarp>
WAYRA_DEVICE float lanes_max(float value) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, mask));
  return value;
}

template <int kLanes = kWarp, class T>
WAYRA_DEVICE T lanes_running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const T before = __shfl_up_sync(kAllLanes, value, distance, kLanes);
    if (lane_index() % kLanes >= distance) value += before;
  }
  return value;
}

WAYRA_DEVICE uint32_t warp_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
#pragma unroll
  for (int mask = 1; mask < kWarp; mask *= 2) value = max(value, __shfl_xor_sync(kAllLanes, value, mask));
  return value;
#endif
}

// The warp's largest value, given that none is negative.
WAYRA_DEVICE float warp_peak(float magnitude) { return __uint_as_float(warp_max(__float_as_uint(magnitude))); }

// Bits that order as their floats do, with the two zeros equal.
WAYRA_DEVICE uint32_t ordered_bits(float value) {
  const uint32_t bits = __float_as_uint(value + 0.F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

WAYRA_DEVICE float from_ordered_bits(uint32_t bits) {
  return __uint_as_float(bits >> 31 != 0 ? bits ^ 1U << 31 : ~bits);
}

// Powers of two that bring magnitudes up to `peak` just below 2^15, and back. Scaling by them loses nothing, and lets
// f16 hold values of any size.
struct HalfRange {
  float into, back;

  WAYRA_DEVICE explicit HalfRange(float peak) {
    const int exponent = min(max(__float_as_int(peak) >> 23 & 255, 15), 254);
    into = __int_as_float((268 - exponent) << 23);
    back = __int_as_float((exponent - 14) << 23);
  }
};

WAYRA_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// sums[16 x 8] += a[16 x 16] * b[16 x 8]
WAYRA_DEVICE void mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i == 0 ? b0 : b1));
  }
#endif
}

// sums[16 x 8] += a[16 x 8] * b[8 x 8]. The host launches the kernels that use it only on sm_80 and later.
WAYRA_DEVICE void mma_tf32(float (&sums)[4], const float (&a)[4], float b0, float b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
        "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
#else
  __trap();
#endif
}

// Four 8 x 8 matrices of f16. Each lane gives the address of one row.
WAYRA_DEVICE void load_matrices(uint32_t (&to)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

WAYRA_DEVICE void load_matrices_transposed(uint32_t (&to)[4], const std::byte* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// The compiler would branch around such a load.
WAYRA_DEVICE void load_shared_if(bool wanted, uint4& piece, const std::byte* address) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(piece.x), "+r"(piece.y), "+r"(piece.z), "+r"(piece.w)
               : "r"(shared_address(address)), "r"(int{wanted}));
}

// Hides where a value came from, so that the compiler keeps it in a register rather than work it out again in a loop.
WAYRA_DEVICE int opaque(int value) { return __shfl_sync(kAllLanes, value, lane_index()); }

// An address in shared memory that the warp agrees on, in a form that loads can add to an index for free.
WAYRA_DEVICE const std::byte* uniform_shared(const std::byte* address) {
  return static_cast<const std::byte*>(__cvta_shared_to_generic(__shfl_sync(kAllLanes, shared_address(address), 0)));
}

// An 8 x 8 matrix of f16 that a warp holds.
WAYRA_DEVICE uint32_t transpose_matrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// How long the L2 cache keeps what a copy reads, as createpolicy encodes it. Weights that are read once must not push
// out the activations and the code.
enum class CachePolicy : uint64_t { normal = 0x1000000000000000, read_once = 0x12f0000000000000 };

// Starts to copy 16 bytes to shared memory, or to write zeros there if not `present`.
template <CachePolicy kPolicy = CachePolicy::normal>
WAYRA_DEVICE void copy_piece(uint32_t to, const void* from, bool present = true) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kPolicy != CachePolicy::normal) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
                 "r"(present ? 16 : 0), "l"(static_cast<uint64_t>(kPolicy))
                 : "memory");
    return;
  }
#endif
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
#else
  *static_cast<uint4*>(__cvta_shared_to_generic(to)) = present ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

// The same for four bytes.
WAYRA_DEVICE void copy_word(uint32_t to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(present ? 4 : 0) : "memory");
#else
  *static_cast<uint32_t*>(__cvta_shared_to_generic(to)) = present ? *static_cast<const uint32_t*>(from) : 0;
#endif
}

// The same for one float; null stands for 0.
WAYRA_DEVICE void copy_float(float* to, const float* array, int index) {
  if (array != nullptr) return copy_word(shared_address(to), array + index, true);
  *to = 0;
}

WAYRA_DEVICE void commit_pieces() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for this thread's copies, but for its last kPending commits.
template <int kPending>
WAYRA_DEVICE void await_pieces() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

WAYRA_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The host launches the kernels that use these only on sm_90 and later.
#if __CUDA_ARCH__ >= 900
inline constexpr bool kCompiledWithBulkCopies = true;
#define WAYRA_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
inline constexpr bool kCompiledWithBulkCopies = false;
#define WAYRA_SM90_ASM(...) __trap()
#endif

// Orders this thread's writes to shared memory before reads by the copy engine and by wgmma.
WAYRA_DEVICE void fence_async_proxy() { WAYRA_SM90_ASM("fence.proxy.async.shared::cta;" :: : "memory"); }

// True in one lane of a converged warp. Unlike a test of the lane, it tells the compiler that the lane is alone.
WAYRA_DEVICE bool elect_one() {
  int elected = 0;
  WAYRA_SM90_ASM("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one;}" : "=r"(elected));
  return elected != 0;
}

// Lives in shared memory and tells when bulk copies have landed. Each phase ends after a set number of `expect` calls
// and the bytes that they announced.
class CopyBarrier {
 public:
  WAYRA_DEVICE void init(int arrivals) {
    WAYRA_SM90_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    fence_async_proxy();
  }

  WAYRA_DEVICE void expect(int bytes) {
    WAYRA_SM90_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                   "r"(bytes) : "memory");
  }

  WAYRA_DEVICE void copy(std::byte* to, const std::byte* from, int bytes, CachePolicy policy) {
    WAYRA_SM90_ASM(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(this)), "l"(static_cast<uint64_t>(policy)) : "memory");
  }

  WAYRA_DEVICE void wait(int parity) {
    WAYRA_SM90_ASM(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(
            shared_address(this)),
        "r"(parity) : "memory");
  }

 private:
  uint64_t state_;
};

WAYRA_DEVICE void prefetch_bulk(const std::byte* from, int bytes) {
  WAYRA_SM90_ASM("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from), "r"(bytes),
                 "l"(static_cast<uint64_t>(CachePolicy::read_once)));
}

// A place in a ring of buffers, with the parity of its barrier's phase.
struct RingCursor {
  int slot = 0;
  int parity = 0;

  WAYRA_DEVICE void advance(int slots) {
    if (++slot == slots) {
      slot = 0;
      parity ^= 1;
    }
  }
};

// Where 16-byte piece `piece` of a row lies in a tile of f16. The tile is panels of `rows` rows of 128 bytes, and
// pieces are permuted by the row, so that ldmatrix and wgmma meet no bank conflicts.
WAYRA_DEVICE int swizzled(int rows, int row, int piece) {
  return ((piece >> 3) * rows + row) * 128 + ((piece ^ row) & 7) * 16;
}

// True in the last of `blocks` thread blocks to call it with `counter`, which then sees what the others wrote before.
// Leaves the counter at 0.
WAYRA_DEVICE bool last_block_to_arrive(int* counter, int blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicAdd(counter, 1) == blocks - 1;
    if (last) *counter = 0;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace wayra::cuda
