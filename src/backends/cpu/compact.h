#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/panels.h"
#include "backends/cpu/product.h"
#include "quant/block_format.h"

// Panels of the formats that are compact (panels.h). A block is its f16 scales, then words u32 [word][row]:
//   a grid     a word of signs for each run, then the codes as one string of bits, then a nibble for each sub-scale
//   one bit    pairs of two-bit lines, one in the even bits and one in the odd bits
//   ternary    13 two-bit lines as the first four digits of each byte's fraction, and the other three as the fifth
//   two bits   the lines themselves
namespace wayra::cpu {

// Where each part of a block begins, in words.
struct CompactWords {
  static constexpr int kMost = 27;
  static constexpr int kFullTernaryLines = 13;

  int code_bits;      // without those that a run shares, which lie above its sub-scale
  int subs_in_signs;  // 1 if a run's first sub-scale takes the place of the four signs that follow from the others
  int run_subs;       // the others
  int codes, subs, end;

  explicit constexpr CompactWords(const Affine& affine)
      : code_bits(affine.bits - affine.shared_bits),
        subs_in_signs(affine.sign_bits == 7 ? 1 : 0),
        run_subs(affine.is_grid() ? kRun / affine.group - subs_in_signs : 0),
        codes(affine.sign_bits > 0 ? affine.block / kRun : 0),
        subs(codes + (affine.ternary ? kFullTernaryLines : affine.block / affine.width * code_bits / 32)),
        end(subs + run_subs) {}

  constexpr int bytes() const { return 2 + 4 * end; }
};

// The bit of a four-bit line at which the code of one of its eight weights begins. Its sign is `octet` bits above that
// in the run's word of signs.
constexpr int nibble_place(int weight) { return weight % kQuad * 8 + weight / kQuad * 4; }

// A grid as codes of a table, whose upper half is the negative of its lower half. An entry is a four-bit line, or the
// low nibbles of one.
struct NibbleGrid {
  std::array<int8_t, 16> table{};
  std::vector<int32_t> entries;
};

const NibbleGrid& nibble_grid(const Affine& affine);

// One row's words.
std::array<uint32_t, CompactWords::kMost> compact_words(const Affine& affine, const SubRange& range,
                                                        const BlockParts& parts);

// Writes `count` blocks of a panel in their panel_form. Its steps still lack the format's shift.
void expand_blocks(const BlockFormat& format, const std::byte* blocks, int64_t count, std::byte* expanded,
                   Prefetcher ahead);

// It expands, and then runs the product of the panel_form.
Product compact_product(Type type);
Product expanded_product(Type type, Phase phase = Phase::decode);

}  // namespace wayra::cpu
