#pragma once

#include <cstdint>

#include "quant/affine.h"

namespace wayra::cpu {

// A weight matrix is a list of panels, each as many rows high as two vectors have 32-bit lanes. A panel is a list of
// blocks along the rows. Every field of a block holds its value for all rows side by side, so a lane computes one row,
// and no sum crosses lanes. Rows and columns beyond the matrix are zero.

// Weights in a block of an F32, F16 or BF16 panel, which is [weight][row].
inline constexpr int kFloatBlock = 32;

// Codes of one row that are adjacent: those that a byte dot product sums into a lane.
inline constexpr int kQuad = 4;
inline constexpr int kRunQuads = kRun / kQuad;

// Where the fields of an affine block begin, in bytes for each row of the panel.
//   scale, offset    f16 [row]
//   sub-scales       i8 [group][row]
//   sub-offsets      i8 [group / 2][row][2]
//   codes            u8 [run][line][row][kQuad], with as many lines in a run as bits in a code
struct BlockFields {
  int offset, sub_scales, sub_offsets, codes, end;

  explicit constexpr BlockFields(const Affine& affine)
      : offset(2),
        sub_scales(offset + (affine.has_offset ? 2 : 0)),
        sub_offsets(sub_scales + (affine.two_level() ? affine.block / affine.group : 0)),
        codes(sub_offsets + (affine.has_offset ? sub_offsets - sub_scales : 0)),
        end(codes + affine.block * affine.bits / 8) {}
};

// Some bits of the codes of one quad: `width` bits, `shift` up in each byte of a run's `line`.
struct CodeField {
  int line, shift, width;

  constexpr int mask() const { return (1 << width) - 1; }
};

// A code is split in two fields whose widths divide a byte: 6 bits are 4 and 2, and 8 bits are 8 and 0.
constexpr CodeField low_field(int bits, int quad) {
  const int width = bits >= 8 ? 8 : bits >= 4 ? 4 : 2;
  return {quad * width / 8, quad * width % 8, width};
}

constexpr CodeField high_field(int bits, int quad) {
  const int low_width = low_field(bits, quad).width;
  const int width = bits - low_width;
  return {low_width + quad * width / 8, quad * width % 8, width};
}

}  // namespace wayra::cpu
