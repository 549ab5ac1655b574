#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, negated offset, 12 bytes of six-bit sub-scales and sub-offsets, 256 nibbles.
struct Q4_K : AffineDefaults {
  static constexpr Type kType = Type::Q4_K;
  static constexpr std::string_view kName = "Q4_K";
  static constexpr int kBytes = 144;
  static constexpr Affine kAffine{.bits = 4, .zero = 0, .group = 32, .block = 256, .has_offset = true};
  static constexpr SubRange kSubRange{0, 63};

  static WAYRA_PORTABLE uint16_t offset(const uint8_t* block) { return load_unaligned<uint16_t>(block + 2) ^ 0x8000; }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) { return six_bits(block + 4, group, 0); }
  static WAYRA_PORTABLE int sub_offset(const uint8_t* block, int group) { return six_bits(block + 4, group, 4); }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) { return nibble(block + 16, run, index); }

  static void pack(const BlockFields& fields, uint8_t* block) {
    pack_header(fields, block);
    pack_nibbles(fields.codes, block + 16);
  }

 protected:
  // Two runs share 32 bytes.
  static WAYRA_PORTABLE int nibble(const uint8_t* bytes, int run, int index) {
    return bytes[run / 2 * kRun + index] >> (run % 2 * 4) & 15;
  }

  static void pack_header(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    store_unaligned<uint16_t>(block + 2, fields.offset ^ 0x8000);
    pack_six_bits(fields.sub_scales, block + 4, 0);
    pack_six_bits(fields.sub_offsets, block + 4, 4);
  }

  static void pack_nibbles(const uint8_t* codes, uint8_t* bytes) {
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < kRun; ++i) bytes[run / 2 * kRun + i] |= (codes[run * kRun + i] & 15) << (run % 2 * 4);
    }
  }

 private:
  // The first four values have a byte each. The last four are a nibble, topped by the spare bits of those bytes.
  static WAYRA_PORTABLE int six_bits(const uint8_t* bytes, int group, int side) {
    if (group < 4) return bytes[side + group] & 63;
    return (bytes[4 + group] >> side & 15) | (bytes[side + group - 4] >> 6) << 4;
  }

  static void pack_six_bits(const int8_t* values, uint8_t* bytes, int side) {
    for (int group = 0; group < 4; ++group) {
      bytes[side + group] = static_cast<uint8_t>(values[group] | values[group + 4] >> 4 << 6);
      bytes[8 + group] |= (values[group + 4] & 15) << side;
    }
  }
};

}  // namespace wayra::format
