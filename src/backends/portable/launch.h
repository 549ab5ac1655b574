#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/portable/kernels/dialect.h"

namespace wayra::portable {

inline constexpr int kLeastSharedWords = 256;  // OpenCL's embedded profile promises no more
inline constexpr int kSmallGroup = 128;        // threads that the tiled kernels need

// What a device allows, and what makes it fast.
struct Limits {
  int max_threads = 256;      // in a group; a power of two
  int shared_words = 8192;    // of 32 bits, for a group; at least kLeastSharedWords
  int subgroup_width = 1;     // that kernels run at: a power of two up to 64, and 1 without sub-groups
  int compute_units = 1;      // multiprocessors, or cores
  size_t max_allocation = 0;  // in bytes
  bool software = false;      // threads of a group take turns on one core, so barriers are dear
  bool cooperative_matrix = false;
  bool reads_formats = false;  // one variant serves every weight format, which is slower to run and quicker to compile

  bool allows(int threads, int words) const { return threads <= max_threads && words <= shared_words; }
};

inline constexpr int kMaxConstants = 24;
inline constexpr int kMaxGroups = 65535;  // along each axis
inline constexpr size_t kMaxParameterBytes = 768;

using Constants = std::array<int32_t, kMaxConstants>;
using Groups = std::array<int, 3>;

// What is compiled together. OpenCL and Vulkan compile each one when it is first used, so there should be few.
struct Variant {
  std::string_view kernel;  // the name of a file in kernels/, less ".kernel"; a literal
  int threads = 0;          // in a group: a power of two
  int shared_words = 0;
  Constants constants{};  // of the kernel's SPECIALIZED(index, name)

  auto operator<=>(const Variant&) const = default;
};

// A kernel call. It starts after the launch before it has ended, and sees all that it wrote.
struct Launch {
  Variant variant;
  Groups groups{1, 1, 1};            // each from 1 to kMaxGroups
  std::vector<uint64_t> parameters;  // the kernel's struct, padded
  std::bitset<kMaxParameterBytes / sizeof(uint64_t)>
      addresses;  // bit i is set if parameters[i] is an Address; 0 there is null
  // It may run beside the launch before it, and all that may run beside that: none writes what another one touches.
  bool independent = false;
};

// `unset` is a default value of the type of `parameters`.
Launch make_launch(const Variant& variant, const Groups& groups, std::span<const std::byte> parameters,
                   std::span<const std::byte> unset);

template <class Parameters>
Launch make_launch(const Variant& variant, const Groups& groups, const Parameters& parameters) {
  static_assert(std::is_trivially_copyable_v<Parameters> && sizeof(Parameters) <= kMaxParameterBytes);
  static constexpr Parameters kUnset{};
  return make_launch(variant, groups, std::as_bytes(std::span(&parameters, 1)), std::as_bytes(std::span(&kUnset, 1)));
}

// At least `count` groups, over axes 0 and 1. The kernel numbers them with flat_group(), and skips those past `count`.
Groups spread(int64_t count);

}  // namespace wayra::portable
