#pragma once

#include <bit>
#include <cstdint>

#include "base/portable.h"
#include "quant/codebook.h"
#include "wayra/type.h"

namespace wayra {

// How the step of a group, which is what a value of 1 weighs, is stored.
enum class Scaling : uint8_t {
  Half,  // scale * sub_scale * 2^-shift: an f16 for the block, and a small integer for the group
  E8M0,  // the sub-scale is a byte e for 2^(e - 128), which can be beyond f16 and subnormal in f32
  E4M3,  // the sub-scale is a byte of 4 exponent and 3 fraction bits; every step is exactly an f16
};

// Every block format is described by
//   weight = step * value + offset * sub_offset.
// `offset` is an f16 of a block. The sub-values are small integers of a group; they are 1 where a block is one group.
// A value fits an int8_t, and comes from a code in one of three ways:
//   linear   code - zero
//   table    the code's entry in a codebook of at most 16 values
//   grid     the code's entry in a codebook of vectors of 4 or 8 values, each negated if its sign bit is set
// Kernels are written for this description, never for a file format.
struct Affine {
  int bits;   // of a code, which is unsigned
  int zero;   // the linear code that stands for 0
  int group;  // weights that share a step
  int block;  // weights that share a scale
  bool has_offset;
  Codebook codebook = Codebook::None;
  int width = 1;      // weights that a code stands for
  int sign_bits = 0;  // stored for 8 weights: none, 8, or 7 where the count of negative weights is always even
  Scaling scaling = Scaling::Half;
  int shift = 0;
  int shared_bits = 0;   // top bits that all codes of a run have in common
  bool ternary = false;  // no code is 3

  WAYRA_PORTABLE constexpr bool two_level() const { return block > group; }
  WAYRA_PORTABLE constexpr bool is_linear() const { return codebook == Codebook::None; }
  WAYRA_PORTABLE constexpr bool is_grid() const { return width > 1; }
  WAYRA_PORTABLE constexpr bool is_table() const { return !is_linear() && !is_grid(); }
};

WAYRA_PORTABLE float float_from_bits(uint32_t bits) { return load_unaligned<float>(&bits); }

// `scale` counts only with Scaling::Half.
WAYRA_PORTABLE float step_of(const Affine& affine, float scale, int sub_scale) {
  if (affine.scaling == Scaling::E8M0) {
    return float_from_bits(sub_scale < 2 ? 0x200000U << sub_scale : (sub_scale - 1U) << 23);
  }
  if (affine.scaling == Scaling::E4M3) {
    const int exponent = sub_scale >> 3 & 15;
    const int fraction = sub_scale & 7;
    return static_cast<float>(exponent == 0 ? 2 * fraction : (8 + fraction) << exponent) * 0x1p-11F;
  }
  return scale * static_cast<float>(sub_scale) / static_cast<float>(1 << affine.shift);
}

// Codes are addressed in runs of this many, so that a loop over one run vectorizes.
inline constexpr int kRun = 32;

// What an encoder chose for one block.
struct BlockFields {
  uint16_t scale, offset;  // f16 bits
  const int8_t* sub_scales;
  const int8_t* sub_offsets;
  const uint8_t* codes;
};

// The values that a format's sub-scales can take. Sub-offsets run from 0 to `highest`.
struct SubRange {
  int lowest, highest;
  int stride = 1;

  WAYRA_PORTABLE constexpr int bits() const {
    return std::bit_width(static_cast<unsigned>((highest - lowest) / stride));
  }
};

// A format is a type with kType, kName, kBytes and kAffine, and with these readers of one block:
//   int code(block, run, index)     one of the kRun / width codes of a run
//   int signs(block, run, octet)     bit i negates weight 8 * octet + i of the run
//   uint16_t scale(block), offset(block)     f16 bits
//   int sub_scale(block, group), sub_offset(block, group)     each fits an int8_t, or is the byte of a small float
// It inherits the ones it has no use for. A format that can be written has their inverse, `pack(fields, block)`, which
// is given zeroed bytes.
struct AffineDefaults {
  static constexpr SubRange kSubRange{1, 1};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block); }
  static WAYRA_PORTABLE uint16_t offset(const uint8_t* /*block*/) { return 0; }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* /*block*/, int /*group*/) { return 1; }
  static WAYRA_PORTABLE int sub_offset(const uint8_t* /*block*/, int /*group*/) { return 1; }
  static WAYRA_PORTABLE int signs(const uint8_t* /*block*/, int /*run*/, int /*octet*/) { return 0; }
};

inline constexpr uint16_t kHalfOne = 0x3c00;

// 32 nibbles in 16 bytes: the low halves first, then the high halves.
WAYRA_PORTABLE int split_nibble(const uint8_t* bytes, int index) { return bytes[index % 16] >> (index / 16 * 4) & 15; }

WAYRA_PORTABLE int bit_at(const uint8_t* bytes, int index) { return bytes[index / 8] >> (index % 8) & 1; }

// Field `index` of those of `bits` that fill each byte from its low end.
WAYRA_PORTABLE int field_at(const uint8_t* bytes, int bits, int index) {
  return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

// Two-bit codes, of which four runs share 32 bytes.
WAYRA_PORTABLE int layered_pair(const uint8_t* bytes, int run, int index) {
  return bytes[run / 4 * kRun + index] >> (run % 4 * 2) & 3;
}

// Completes seven sign bits with the one that makes their count even.
WAYRA_PORTABLE int even_signs(uint32_t seven) {
  seven &= 127;
  return static_cast<int>(seven | (0x6996U >> ((seven ^ seven >> 4) & 15) & 1) << 7);
}

inline void pack_field(int value, uint8_t* bytes, int bits, int index) {
  bytes[index * bits / 8] |= (value & ((1 << bits) - 1)) << (index * bits % 8);
}

inline void pack_layered_pairs(const uint8_t* codes, uint8_t* bytes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < kRun; ++i) bytes[run / 4 * kRun + i] |= (codes[run * kRun + i] & 3) << (run % 4 * 2);
  }
}

inline void pack_split_nibbles(const uint8_t* codes, uint8_t* bytes) {
  for (int i = 0; i < 16; ++i) bytes[i] = static_cast<uint8_t>((codes[i] & 15) | codes[i + 16] << 4);
}

inline void pack_fifth_bits(const uint8_t* codes, uint8_t* bytes) {
  uint32_t bits = 0;
  for (int i = 0; i < 32; ++i) bits |= static_cast<uint32_t>(codes[i] >> 4) << i;
  store_unaligned(bytes, bits);
}

}  // namespace wayra
