#include "backends/cpu/compact.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/cpu/memory.h"
#include "quant/formats.h"

namespace wayra::cpu {
namespace {

using Words = std::array<uint32_t, CompactWords::kMost>;

void put(Words& words, int first_bit, uint32_t value) {
  const uint64_t wide = uint64_t{value} << first_bit % 32;
  words[first_bit / 32] |= static_cast<uint32_t>(wide);
  if (wide >> 32 != 0) words[first_bit / 32 + 1] |= wide >> 32;
}

// Bit i of an octet's signs goes to bit nibble_place(i).
uint32_t spread_signs(uint32_t signs) {
  const auto spread = [](uint32_t four) { return four * 0x204081 & 0x01010101; };
  return spread(signs & 15) | spread(signs >> 4) << 4;
}

Words grid_words(const Affine& affine, const SubRange& range, const BlockParts& parts) {
  const CompactWords layout(affine);
  const int run_codes = kRun / affine.width;
  const int run_groups = kRun / affine.group;
  Words words{};
  for (int run = 0; run < affine.block / kRun; ++run) {
    for (int octet = 0; layout.codes > 0 && octet < 4; ++octet) {
      words[run] |= spread_signs(parts.signs[4 * run + octet] & ~layout.subs_in_signs) << octet;
    }
    const int first = run * run_codes;
    for (int i = first; i < first + run_codes; ++i) {
      put(words, 32 * layout.codes + i * layout.code_bits, parts.entries[i] & ((1 << layout.code_bits) - 1));
    }
    for (int i = 0; i < run_groups; ++i) {
      const int nibble = parts.sub_scales[run * run_groups + i] / 2 | parts.entries[first] >> layout.code_bits
                                                                                                  << range.bits();
      const int place = i < layout.subs_in_signs
                            ? 32 * run
                            : 32 * layout.subs + 4 * (run * layout.run_subs + i - layout.subs_in_signs);
      put(words, place, nibble);
    }
  }
  return words;
}

// Each of a word's four bytes is a fraction of 256.
uint32_t ternary_word(const std::array<uint32_t, 5>& digits) {
  uint32_t numbers = 0;
  for (const uint32_t digit : digits) numbers = numbers * 3 + (digit & 0x03030303);
  uint32_t word = 0;
  for (int shift = 0; shift < 32; shift += 8) word |= ceil_div((numbers >> shift & 255) * 256, 243U) << shift;
  return word;
}

Words narrow_words(const Affine& affine, const BlockParts& parts) {
  constexpr int kLineQuads = 4;
  Words lines{};
  for (int quad = 0; quad < affine.block / kQuad; ++quad) {
    lines[quad / kLineQuads] |= load_unaligned<uint32_t>(&parts.codes[ptrdiff_t{quad} * kQuad])
                                << quad % kLineQuads * 2;
  }
  if (affine.bits == 2 && !affine.ternary) return lines;
  Words words{};
  for (size_t i = 0, count = CompactWords(affine).end; i < count; ++i) {
    const uint32_t fifth = lines[CompactWords::kFullTernaryLines + i / kLineQuads] >> i % kLineQuads * 2;
    words[i] = affine.ternary ? ternary_word({lines[i] >> 6, lines[i] >> 4, lines[i] >> 2, lines[i], fifth})
                              : lines[2 * i] | lines[2 * i + 1] << 1;
  }
  return words;
}

void multiply_compact(Type type, const std::byte* panels, int count, const std::byte* inputs, const ProductShape& shape,
                      float* sums) {
  const BlockFormat& format = block_format(type);
  const Product product = expanded_product(type);
  const int64_t blocks = shape.length / format.affine.block;
  const size_t panel_bytes = blocks * CompactWords(format.affine).bytes() * product.panel_rows;
  const int together = shape.tokens <= kFewTokens ? 1 : count;
  thread_local Scratch expanded;
  expanded.reserve(together * shape.length / product.block * product.block_bytes);
  for (int64_t first = 0; first < count; first += together) {
    const Prefetcher ahead(panels + (first + together) * panel_bytes, together * panel_bytes, together * blocks);
    expand_blocks(format, panels + first * panel_bytes, together * blocks, expanded.data<std::byte>(), ahead);
    product.multiply(BlockList::adjacent(expanded.data<std::byte>(), product.block_bytes), together, inputs, shape,
                     sums + first * product.panel_rows);
  }
  if (format.affine.shift == 0) return;
  const float unit = std::ldexp(1.0F, -format.affine.shift);
  for (int64_t token = 0; token < shape.tokens; ++token) {
    for (int row = 0; row < count * product.panel_rows; ++row) sums[token * kStripRows + row] *= unit;
  }
}

NibbleGrid make_nibble_grid(const Affine& affine) {
  const std::span<const int8_t> values = codebook_values(affine.codebook);
  NibbleGrid grid{.entries = std::vector<int32_t>(values.size() / affine.width)};
  auto* end = grid.table.data();
  for (size_t i = 0; i < values.size(); ++i) {
    auto* const level = std::find(grid.table.data(), end, values[i]);
    if (level == end) *end++ = values[i];
    grid.entries[i / affine.width] |= (level - grid.table.data()) << nibble_place(static_cast<int>(i % affine.width));
  }
  for (int i = 0; i < 8; ++i) grid.table[8 + i] = static_cast<int8_t>(-grid.table[i]);
  return grid;
}

}  // namespace

const NibbleGrid& nibble_grid(const Affine& affine) {
  static const auto grids = [] {
    std::map<Codebook, NibbleGrid> all;
    for (const TypeInfo& info : all_types()) {
      if (!is_quantized(info.type)) continue;
      if (const Affine& own = block_format(info.type).affine; own.is_grid()) all[own.codebook] = make_nibble_grid(own);
    }
    return all;
  }();
  return grids.at(affine.codebook);
}

Words compact_words(const Affine& affine, const SubRange& range, const BlockParts& parts) {
  return affine.is_grid() ? grid_words(affine, range, parts) : narrow_words(affine, parts);
}

Product compact_product(Type type) {
  const Affine& affine = block_format(type).affine;
  Product product = expanded_product(type);
  product.input_bytes *= affine.block / product.block;
  product.compact = true;
  product.block = affine.block;
  product.block_bytes = static_cast<size_t>(CompactWords(affine).bytes()) * product.panel_rows;
  visit_format(type, [&]<class Format>(Format) {
    if constexpr (is_compact(Format::kAffine)) {
      product.multiply = [](const BlockList& panels, int count, const std::byte* inputs, const ProductShape& shape,
                            float* sums) { multiply_compact(Format::kType, panels[0], count, inputs, shape, sums); };
    }
  });
  return product;
}

}  // namespace wayra::cpu
