#pragma once

// The dialect in SYCL. Kernels run over an nd_range<3>, whose last dimension is the dialect's axis 0.

#include <sycl/sycl.hpp>

#define FUNCTION inline __attribute__((always_inline))

#include "backends/portable/preludes/cpp.h"

// Only where the count is known: one that is SPECIALIZED is not.
#undef UNROLL
#define UNROLL _Pragma("clang loop unroll(full)")

namespace wayra::portable {

struct SyclKernel : KernelBase {
  int width;

  FUNCTION int subgroup_width() const { return width; }
};

using sycl::cos, sycl::exp, sycl::exp2, sycl::log, sycl::log2, sycl::rsqrt, sycl::sin, sycl::sqrt, sycl::tanh;
using sycl::fabs, sycl::floor, sycl::fma, sycl::fmax, sycl::fmin, sycl::max, sycl::min, sycl::rint;

FUNCTION sycl::nd_item<3> item() { return sycl::ext::oneapi::this_work_item::get_nd_item<3>(); }

FUNCTION int group_size() { return static_cast<int>(item().get_local_range(2)); }
FUNCTION int thread_index() { return static_cast<int>(item().get_local_id(2)); }
FUNCTION int group_index(int axis) { return static_cast<int>(item().get_group(2 - axis)); }
FUNCTION int group_count(int axis) { return static_cast<int>(item().get_group_range(2 - axis)); }
FUNCTION i64 flat_group() { return i64{group_index(1)} * group_count(0) + group_index(0); }
FUNCTION void group_barrier() { sycl::group_barrier(item().get_group()); }

FUNCTION uint shared_atomic_add(Shared s, int i, uint value) {
  return sycl::atomic_ref<uint, sycl::memory_order::relaxed, sycl::memory_scope::work_group>(s[i]).fetch_add(value);
}

FUNCTION uint shuffle(uint value, int lane) { return sycl::select_from_group(item().get_sub_group(), value, lane); }

FUNCTION uint shuffle_xor(uint value, int mask) {
  return sycl::permute_group_by_xor(item().get_sub_group(), value, mask);
}

FUNCTION int dot_bytes(uint a, uint b, int sum) {
  UNROLL for (int i = 0; i < 32; i += 8) sum += static_cast<int8_t>(a >> i) * static_cast<int8_t>(b >> i);
  return sum;
}

FUNCTION int count_bits(uint value) { return static_cast<int>(sycl::popcount(value)); }

FUNCTION float half_to_float(uint bits) { return sycl::bit_cast<sycl::half>(static_cast<uint16_t>(bits)); }
FUNCTION vec2 unpack_halves(uint bits) { return {half_to_float(bits), half_to_float(bits >> 16)}; }
FUNCTION uint float_to_half(float value) { return sycl::bit_cast<uint16_t>(sycl::half(value)); }

}  // namespace wayra::portable
