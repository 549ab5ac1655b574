#include "backends/cpu/repack.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "backends/cpu/compact.h"
#include "backends/cpu/panels.h"
#include "base/small_float.h"
#include "quant/formats.h"

namespace wayra::cpu {
namespace {

// One row's share of a block of a panel.
struct RowOfBlock {
  std::byte* block;
  int64_t height, row;

  // In the field at `start`, which has `bytes` for each row.
  std::byte* at(int start, int bytes) const { return block + start * height + row * bytes; }

  template <class T>
  T get(int start) const {
    return load_unaligned<T>(at(start, sizeof(T)));
  }

  template <class T>
  void set(int start, T value) const {
    std::memcpy(at(start, sizeof(T)), &value, sizeof(T));
  }
};

RowOfBlock row_of_block(const PanelRow& place, int64_t index) {
  return {place.panel[index], place.product.panel_rows, place.row};
}

// Rows are written four at a time, a word of each in one vector.
using Words = uint32_t __attribute__((vector_size(kRowsTogether * sizeof(uint32_t))));
using Sources = std::array<const uint8_t*, kRowsTogether>;

// Rows are too short for the processor's own prefetching to get going.
Prefetcher next_rows(const Sources& rows, const PanelRow& place, int64_t steps) {
  const size_t bytes = kRowsTogether * byte_size(place.type, place.length);
  return {rows[0] + bytes, bytes, static_cast<size_t>(steps)};
}

// From four words of each row, to each word for all rows.
[[gnu::always_inline]] inline std::array<Words, 4> transpose(Words a, Words b, Words c, Words d) {
  const auto low = [](Words x, Words y) { return __builtin_shufflevector(x, y, 0, 4, 1, 5); };
  const auto high = [](Words x, Words y) { return __builtin_shufflevector(x, y, 2, 6, 3, 7); };
  return {low(low(a, c), low(b, d)), high(low(a, c), low(b, d)), low(high(a, c), high(b, d)),
          high(high(a, c), high(b, d))};
}

template <class Format>
[[gnu::always_inline]] inline void write_scales(const uint8_t* __restrict source, const RowOfBlock target) {
  constexpr Affine kAffine = Format::kAffine;
  constexpr PanelFields kFields(kAffine);
  constexpr int kSubs = PanelFields::sub_count(kAffine);
  static_assert(!kFields.paired_subs || Format::kSubRange.highest < 16);
  if (kAffine.scaling == Scaling::Half) target.set<uint16_t>(0, Format::scale(source));
  if (kAffine.has_offset) target.set<uint16_t>(kFields.offset, Format::offset(source));
#pragma GCC unroll 16
  for (int group = 0; group < kSubs; ++group) {
    const int sub_scale = Format::sub_scale(source, group);
    const int sub_offset = Format::sub_offset(source, group);
    if (!kFields.paired_subs) target.set(kFields.sub_scales + group, static_cast<int8_t>(sub_scale));
    if (!kAffine.has_offset) continue;
    target.at(kFields.sub_offsets + group / 2 * 2, 2)[group % 2] =
        std::byte(kFields.paired_subs ? sub_offset << 4 | sub_scale : sub_offset);
  }
}

template <class Format>
[[gnu::always_inline]] inline void write_run(const Sources& blocks, int run, const RowOfBlock target) {
  constexpr Affine kAffine = Format::kAffine;
  // In halves, because small formats keep each half of a run in its own bits.
  alignas(Words) uint8_t codes[2][kRowsTogether][kRun / 2];
#pragma GCC unroll 4
  for (int row = 0; row < kRowsTogether; ++row) {
#pragma GCC unroll 1
    for (int i = 0; i < kRun / 2; ++i) {
      codes[0][row][i] = Format::code(blocks[row], run, i);
      codes[1][row][i] = Format::code(blocks[row], run, kRun / 2 + i);
    }
  }
  Words lines[kAffine.bits] = {};
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half) {
    const auto of_row = [&](int row) { return load_unaligned<Words>(codes[half][row]); };
    const auto quads = transpose(of_row(0), of_row(1), of_row(2), of_row(3));
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const CodeField low = low_field(kAffine.bits, 4 * half + i);
      const CodeField high = high_field(kAffine.bits, 4 * half + i);
      lines[low.line] |= (high.width > 0 ? quads[i] & low.mask() * 0x01010101U : quads[i]) << low.shift;
      if (high.width > 0) lines[high.line] |= (quads[i] >> low.width & high.mask() * 0x01010101U) << high.shift;
    }
  }
#pragma GCC unroll 8
  for (int line = 0; line < kAffine.bits; ++line) {
    store_unaligned(target.at(PanelFields(kAffine).codes + (run * kAffine.bits + line) * kQuad, kQuad), lines[line]);
  }
}

template <class Format>
[[gnu::noinline]] void write_blocks(Sources blocks, const PanelRow place) {
  Prefetcher ahead = next_rows(blocks, place, place.length / Format::kAffine.block);
  for (int64_t index = 0; index < place.length / Format::kAffine.block; ++index) {
    const RowOfBlock target = row_of_block(place, index);
    ahead.step();
#pragma GCC unroll 4
    for (int row = 0; row < kRowsTogether; ++row) {
      write_scales<Format>(blocks[row], {target.block, target.height, target.row + row});
    }
#pragma GCC unroll 8
    for (int run = 0; run < Format::kAffine.block / kRun; ++run) write_run<Format>(blocks, run, target);
    for (const uint8_t*& block : blocks) block += Format::kBytes;
  }
}

int read_code(const Affine& affine, const RowOfBlock& source, int index) {
  const int quad = index % kRun / kQuad;
  const int run_start = PanelFields(affine).codes + index / kRun * affine.bits * kQuad;
  const auto read = [&](const CodeField& field) {
    if (field.width == 0) return 0;
    return static_cast<int>(source.at(run_start + field.line * kQuad, kQuad)[index % kQuad]) >> field.shift &
           field.mask();
  };
  const CodeField low = low_field(affine.bits, quad);
  return read(low) | read(high_field(affine.bits, quad)) << low.width;
}

void read_block(const Affine& affine, const RowOfBlock& source, float* values) {
  const PanelFields fields(affine);
  const float scale = affine.scaling == Scaling::Half ? from_f16(source.get<uint16_t>(0)) : 1;
  const float offset = affine.has_offset ? from_f16(source.get<uint16_t>(fields.offset)) : 0;
  const int8_t* table = fields.own_table ? reinterpret_cast<const int8_t*>(source.block) + fields.table * source.height
                                         : codebook_values(affine.codebook).data();
  for (int group = 0; group < affine.block / affine.group; ++group) {
    int sub_scale = 1;
    int sub_offset = 1;
    if (PanelFields::sub_count(affine) > 0) {
      const int start = fields.sub_scales + group;
      sub_scale = affine.scaling == Scaling::Half ? int{source.get<int8_t>(start)} : source.get<uint8_t>(start);
      if (affine.has_offset) sub_offset = static_cast<int>(source.at(fields.sub_offsets + group / 2 * 2, 2)[group % 2]);
      if (fields.paired_subs) sub_scale = sub_offset & 15, sub_offset >>= 4;
    }
    const float step = step_of(affine, scale, sub_scale);
    for (int i = group * affine.group; i < (group + 1) * affine.group; ++i) {
      const int code = read_code(affine, source, i);
      const float scaled = step * static_cast<float>(affine.is_table() ? table[code] : code - affine.zero);
      values[i] = affine.has_offset ? scaled + offset * static_cast<float>(sub_offset) : scaled;
    }
  }
}

void write_compact_row(const uint8_t* source, const PanelRow& place, RowOfBlock target) {
  const BlockFormat& format = block_format(place.type);
  const int count = CompactWords(format.affine).end;
  BlockParts parts;
  for (int64_t i = 0; i < place.length; i += format.affine.block) {
    format.unpack(source, parts);
    const auto words = compact_words(format.affine, format.sub_range, parts);
    target.set(0, parts.scale);
    for (int word = 0; word < count; ++word) target.set(2 + 4 * word, words[word]);
    source += format.bytes;
    target.block += place.product.block_bytes;
  }
}

void read_quantized_row(PanelRow place, float* values) {
  const BlockFormat& format = block_format(place.type);
  Affine form = panel_form(format.affine);
  form.shift = format.affine.shift;
  const int64_t block_bytes = PanelFields(form).end * int64_t{place.product.panel_rows};
  std::vector<std::byte> expanded;
  if (is_compact(format.affine)) {
    expanded.resize(place.length / form.block * block_bytes);
    expand_blocks(format, place.panel[0], place.length / format.affine.block, expanded.data(),
                  Prefetcher(nullptr, 0, 1));
    place.panel = BlockList::adjacent(expanded.data(), block_bytes);
  }
  for (int64_t i = 0; i < place.length; i += form.block) {
    read_block(form, row_of_block(place, i / form.block), values + i);
  }
}

template <class Bits>
void write_floats(const Sources rows, const PanelRow place) {
  constexpr int64_t kAtOnce = sizeof(Words) / sizeof(Bits);
  const int64_t length = place.length;
  const int64_t stride = place.product.panel_rows * sizeof(Bits);
  std::byte* column = nullptr;
  const auto seek = [&](int64_t i) {
    column = row_of_block(place, i / kFloatBlock).at(i % kFloatBlock * sizeof(Bits), sizeof(Bits));
  };
  const auto put = [&](auto values) {
    store_unaligned(column, values);
    column += stride;
  };
  Prefetcher ahead = next_rows(rows, place, ceil_div(length, kAtOnce));
  int64_t i = 0;
  for (; i + kAtOnce <= length; i += kAtOnce) {
    ahead.step();
    seek(i);
    const auto of_row = [&](int row) { return load_unaligned<Words>(rows[row] + i * sizeof(Bits)); };
    for (const Words words : transpose(of_row(0), of_row(1), of_row(2), of_row(3))) {
      if constexpr (sizeof(Bits) == sizeof(uint32_t)) {
        put(words);
      } else {
        using Halves = uint16_t __attribute__((vector_size(sizeof(Words) / 2)));
        put(__builtin_convertvector(words, Halves));
        put(__builtin_convertvector(words >> 16, Halves));
      }
    }
  }
  for (; i < length; ++i) {
    seek(i);
    const auto of_row = [&](int row) { return load_unaligned<Bits>(rows[row] + i * sizeof(Bits)); };
    put(std::array{of_row(0), of_row(1), of_row(2), of_row(3)});
  }
}

}  // namespace

void write_panel_rows(const std::byte* source, int64_t count, const PanelRow& place) {
  const size_t row_bytes = byte_size(place.type, place.length);
  Sources rows;
  for (int64_t row = 0; row < kRowsTogether; ++row) {
    rows[row] = reinterpret_cast<const uint8_t*>(source) + std::min(row, count - 1) * row_bytes;
  }
  if (place.type == Type::F32) return write_floats<uint32_t>(rows, place);
  if (!is_quantized(place.type)) return write_floats<uint16_t>(rows, place);
  visit_format(place.type, [&]<class Format>(Format) {
    if constexpr (is_compact(Format::kAffine)) {
      for (int64_t row = 0; row < count; ++row) {
        write_compact_row(rows[row], place, {place.panel[0], place.product.panel_rows, place.row + row});
      }
    } else {
      write_blocks<Format>(rows, place);
    }
  });
}

void read_panel_row(const PanelRow& place, float* values) {
  if (is_quantized(place.type)) return read_quantized_row(place, values);
  for (int64_t i = 0; i < place.length; ++i) {
    const RowOfBlock source = row_of_block(place, i / kFloatBlock);
    const auto column = static_cast<int>(i % kFloatBlock);
    values[i] = place.type == Type::F32   ? source.get<float>(4 * column)
                : place.type == Type::F16 ? from_f16(source.get<uint16_t>(2 * column))
                                          : from_bf16(source.get<uint16_t>(2 * column));
  }
}

}  // namespace wayra::cpu
