// What C++ needs to read a header of this folder. The preludes of the other languages define the same names.
// docs/portable-kernels.md describes the dialect.
#ifndef WAYRA_KERNELS_DIALECT_H
#define WAYRA_KERNELS_DIALECT_H
#ifdef __cplusplus

#include <cstdint>

#define BEGIN_DECLARATIONS namespace wayra::portable {
#define END_DECLARATIONS }
#define STRUCT(name) struct name
#define FIXED(name, value) static constexpr int name = (value)

namespace wayra::portable {

using uint = uint32_t;
using i64 = int64_t;
using u64 = uint64_t;

// A byte of device memory. Left unset, it reaches a kernel as null.
struct Address {
  static constexpr u64 kUnset = ~u64{0};  // by which make_launch finds the addresses among the parameters

  u64 bits = kUnset;

  constexpr Address operator+(i64 bytes) const { return {bits + static_cast<u64>(bytes)}; }
};

}  // namespace wayra::portable

#endif
#endif
