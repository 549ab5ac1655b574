#pragma once

// How the formats that are not common (weight.h) lie in a slice. All that a lane needs for its two runs, but for f16
// scales, is one string of bits, as long as those runs are in the file:
//   signs         a word for each row
//   codes         the first half of both runs, then the second
//   shared bits   for each row
//   sub-values    for each row: the sub-scales, then the sub-offsets
// The strings are cut into pieces of 16, 8, 4, 2 and 1 bytes, and each piece is an array over the lanes. The f16 scales
// follow, or are in the header where a block is a chunk.

#include "backends/cuda/weight.h"
#include "quant/affine.h"

namespace wayra::cuda {

// A pair is two adjacent weights of a row, which become the halves of one register.
enum class Coding : uint8_t {
  fields,       // codes of 1 to 3 bits, a pair's 16 bits apart
  trits,        // five ternary digits in a byte, as a fraction of 256
  table,        // nibbles that pick bytes
  small_float,  // sign, exponent and fraction, placed so that a mask leaves an f16
  signed_grid,  // an entry is a byte for each magnitude
  nibble_grid,  // an entry is a word, with a nibble for each weight
};

struct LaneString {
  static constexpr int kLanes = 32;
  static constexpr int kMaxWords = 9;
  static constexpr int kTritPairs = 30;     // in three words; the other two pairs are fields of one more byte
  static constexpr int kTopExponent = 142;  // an E8M0 byte is stored as how far it is below this, which stands for 2^14

  Affine affine{};
  SubRange range{};
  Coding coding{};
  int groups = 0;         // of a run
  int sub_bits = 0;       // of a sub-value
  int subs = 0;           // of a run
  int subs_in_signs = 0;  // a nibble takes the place of the four signs that follow from the others
  int code_bits = 0;      // without the shared ones
  int codes_start = 0, shared_start = 0, subs_start = 0, row_sub_bits = 0;
  int bytes = 0;
  int scale_bytes = 0;  // for the two rows' block
  int slice_bytes = 0, header_bytes = 0;

  constexpr LaneString() = default;
  constexpr LaneString(const Affine& format, const SubRange& sub_range) : affine(format), range(sub_range) {
    coding = affine.is_grid()                    ? (affine.sign_bits > 0 ? Coding::signed_grid : Coding::nibble_grid)
             : affine.codebook == Codebook::Iq4  ? Coding::table
             : affine.codebook == Codebook::E2M1 ? Coding::small_float
             : affine.ternary                    ? Coding::trits
                                                 : Coding::fields;
    groups = affine.group < kRun ? 2 : 1;
    sub_bits = range.bits();
    subs = sub_bits == 0 ? 0 : groups * (affine.has_offset ? 2 : 1);
    subs_in_signs = affine.sign_bits == 7 ? 1 : 0;
    code_bits = affine.bits - affine.shared_bits;
    codes_start = affine.sign_bits > 0 ? 2 * kRun : 0;
    shared_start = codes_start + (affine.ternary ? 104 : 2 * kRun / affine.width * code_bits);
    subs_start = shared_start + 2 * affine.shared_bits;
    row_sub_bits = (subs - subs_in_signs) * sub_bits;
    bytes = ceil_div(subs_start + 2 * row_sub_bits, 8);
    scale_bytes = affine.scaling != Scaling::Half ? 0 : affine.has_offset ? 8 : 4;
    header_bytes = affine.block == kChunkColumns ? kTileRows / 2 * scale_bytes : 0;
    slice_bytes = kLanes * bytes + (header_bytes == 0 ? kLanes * kRun / affine.block * scale_bytes : 0);
  }

  // In the header if there is one, else in the slice.
  constexpr int scale_place(int lane) const {
    return header_bytes > 0 ? lane / 4 * scale_bytes : kLanes * bytes + lane * kRun / affine.block * scale_bytes;
  }

  // A value is slope * (code - zero), where the code is what decoding leaves in an f16.
  constexpr int slope() const { return coding == Coding::nibble_grid || affine.codebook == Codebook::Signs ? 2 : 1; }
  constexpr int twice_zero() const {
    return coding == Coding::nibble_grid        ? 9
           : coding == Coding::table            ? 256
           : affine.codebook == Codebook::Signs ? 1
                                                : 2 * affine.zero;
  }

  // What a code of 1 is worth as f16, in each of a lane's rows.
  constexpr float code_unit(int row) const {
    if (coding == Coding::fields) return 0x1p-24F * static_cast<float>(1 << row * affine.bits);
    return coding == Coding::trits ? 0x1p-16F : coding == Coding::small_float ? 0x1p-15F : 0x1p-24F;
  }

  // What a weight of 1 is worth.
  constexpr float unit(int row) const { return code_unit(row) * static_cast<float>(1 << affine.shift) / slope(); }
};

inline LaneString lane_string(Type type) { return {block_format(type).affine, block_format(type).sub_range}; }

// Of the piece that holds `byte` of a string of `bytes`.
constexpr int piece_size(int bytes, int byte) {
  int size = 16;
  while (size > (bytes ^ byte)) size /= 2;
  return size;
}

constexpr int byte_place(int bytes, int byte, int lane) {
  const int size = piece_size(bytes, byte);
  return (byte & -size) * LaneString::kLanes + lane * size + (byte & (size - 1));
}

// The bit at which pair 2 * p + row of half a run begins. The last of three bits has each at the top of a word's half.
constexpr int field_place(int bits, int pair) {
  return bits == 3 ? pair / 5 * 32 + pair % 5 * 3 : pair * bits / 16 * 32 + pair * bits % 16;
}

// In a row's word of signs, for weight 0 of a quad. Its other weights are a byte apart.
constexpr int sign_place(int quad) { return quad / 2 + quad % 2 * 4; }

// Replaces the lowest nibble with what gives every eight weights an even count of signs.
constexpr uint32_t complete_signs(uint32_t signs) {
  uint32_t parity = signs ^ signs >> 16;
  parity ^= parity >> 8;
  return signs ^ ((parity ^ parity >> 4) & 15);
}

// In an entry of a nibble grid.
constexpr int nibble_place(int weight) { return weight % 2 * 16 + weight / 2 * 4; }

constexpr int power_of_three(int exponent) { return static_cast<int>(0x511b090301 >> 8 * exponent & 255); }

}  // namespace wayra::cuda
