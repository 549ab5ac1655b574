#pragma once

#include <cstdint>

#include "quant/affine.h"

namespace wayra::cpu {

// A weight matrix is a list of panels, each as many rows high as two vectors have 32-bit lanes. A panel is a list of
// blocks along the rows. Every field of a block holds its value for all rows side by side, so a lane computes one row,
// and no sum crosses lanes. Columns beyond the matrix are zero, and the sums of rows beyond it are never used.

// Weights in a block of an F32, F16 or BF16 panel, which is [weight][row].
inline constexpr int kFloatBlock = 64;

// Codes of one row that are adjacent: those that a byte dot product sums into a lane.
inline constexpr int kQuad = 4;
inline constexpr int kRunQuads = kRun / kQuad;

// Where the fields of an affine block begin, in bytes for each row of the panel.
//   scale, offset    f16 [row]
//   sub-scales       i8 [group][row], or the bytes of small floats
//   sub-offsets      i8 [group / 2][row][2]; with two-bit codes, each is a nibble above its sub-scale
//   table            16 values, where it differs between the formats that share a kernel
//   codes            u8 [run][line][row][kQuad], with as many lines in a run as bits in a code
struct PanelFields {
  bool paired_subs, own_table;
  int offset, sub_scales, sub_offsets, table, codes, end;

  explicit constexpr PanelFields(const Affine& affine)
      : paired_subs(affine.has_offset && affine.bits == 2),
        own_table(affine.codebook >= Codebook::Iq1),
        offset(affine.scaling == Scaling::Half ? 2 : 0),
        sub_scales(offset + (affine.has_offset ? 2 : 0)),
        sub_offsets(sub_scales + (paired_subs ? 0 : sub_count(affine))),
        table(sub_offsets + (affine.has_offset ? sub_count(affine) : 0)),
        codes(table + (own_table ? 2 : 0)),
        end(codes + affine.block * affine.bits / 8) {}

  static constexpr int sub_count(const Affine& affine) {
    return affine.two_level() || affine.scaling != Scaling::Half ? affine.block / affine.group : 0;
  }
};

// Grids, and the formats of one or two bits with long blocks, are compact: their panels are as compact.h describes, and
// are expanded to one of two common forms just before each use.
constexpr bool is_compact(const Affine& affine) {
  return affine.is_grid() || (affine.bits <= 2 && affine.block > 64 && !affine.two_level());
}

// What the product kernel is given.
constexpr Affine panel_form(const Affine& affine) {
  if (!is_compact(affine)) return affine;
  if (affine.is_grid())
    return {.bits = 4, .zero = 0, .group = 16, .block = 256, .has_offset = false, .codebook = Codebook::Iq1};
  return {.bits = 2, .zero = 1, .group = 64, .block = 64, .has_offset = false};
}

// What the byte products see: a table's values are raised until none is negative, and are then linear codes.
constexpr Affine raised_form(Affine affine) {
  if (affine.is_linear()) return affine;
  affine.bits = affine.codebook == Codebook::Iq4 ? 8 : affine.codebook == Codebook::E2M1 ? 5 : 7;
  affine.zero = 1 << (affine.bits - 1);
  return affine;
}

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
