#include "backends/cpu/repack.h"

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

template <class Format>
void write_block(const uint8_t* source, const RowOfBlock& target) {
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
#pragma GCC unroll 8
  for (int run = 0; run < kAffine.block / kRun; ++run) {
    uint8_t codes[kRun];
    // In halves, because small formats keep each half of a run in its own bits.
#pragma GCC unroll 1
    for (int i = 0; i < kRun / 2; ++i) {
      codes[i] = Format::code(source, run, i);
      codes[kRun / 2 + i] = Format::code(source, run, kRun / 2 + i);
    }
    uint32_t lines[kAffine.bits] = {};
#pragma GCC unroll 8
    for (int quad = 0; quad < kRunQuads; ++quad) {
      auto word = load_unaligned<uint32_t>(codes + ptrdiff_t{quad} * kQuad);
      for (const CodeField field : {low_field(kAffine.bits, quad), high_field(kAffine.bits, quad)}) {
        if (field.width == 0) continue;
        lines[field.line] |= (word & field.mask() * 0x01010101U) << field.shift;
        word >>= field.width;
      }
    }
    for (int line = 0; line < kAffine.bits; ++line) {
      target.set(kFields.codes + (run * kAffine.bits + line) * kQuad, lines[line]);
    }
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

void read_quantized_row(const PanelRow& place, RowOfBlock source, float* values) {
  const BlockFormat& format = block_format(place.type);
  Affine form = panel_form(format.affine);
  form.shift = format.affine.shift;
  const int64_t block_bytes = PanelFields(form).end * source.height;
  std::vector<std::byte> expanded;
  if (is_compact(format.affine)) {
    expanded.resize(place.length / form.block * block_bytes);
    expand_blocks(format, place.panel, place.length / format.affine.block, expanded.data(), Prefetcher(nullptr, 0, 1));
    source.block = expanded.data();
  }
  for (int64_t i = 0; i < place.length; i += form.block, source.block += block_bytes)
    read_block(form, source, values + i);
}

template <class Bits>
void write_floats(const std::byte* source, int64_t length, RowOfBlock target) {
  for (int64_t i = 0; i < length; ++i, target.block += target.height * sizeof(Bits)) {
    target.set(0, load_unaligned<Bits>(source + i * sizeof(Bits)));
  }
}

}  // namespace

void write_panel_row(const std::byte* source, const PanelRow& place) {
  RowOfBlock target{place.panel, place.product.panel_rows, place.row};
  if (place.type == Type::F32) return write_floats<uint32_t>(source, place.length, target);
  if (!is_quantized(place.type)) return write_floats<uint16_t>(source, place.length, target);
  const auto* block = reinterpret_cast<const uint8_t*>(source);
  visit_format(place.type, [&]<class Format>(Format) {
    if constexpr (is_compact(Format::kAffine)) {
      write_compact_row(block, place, target);
    } else {
      for (int64_t i = 0; i < place.length; i += Format::kAffine.block) {
        write_block<Format>(block, RowOfBlock(target));
        block += Format::kBytes;
        target.block += place.product.block_bytes;
      }
    }
  });
}

void read_panel_row(const PanelRow& place, float* values) {
  RowOfBlock source{place.panel, place.product.panel_rows, place.row};
  if (is_quantized(place.type)) return read_quantized_row(place, source, values);
  for (int64_t i = 0; i < place.length; ++i, source.block += place.product.block_bytes / kFloatBlock) {
    values[i] = place.type == Type::F32   ? source.get<float>(0)
                : place.type == Type::F16 ? from_f16(source.get<uint16_t>(0))
                                          : from_bf16(source.get<uint16_t>(0));
  }
}

}  // namespace wayra::cpu
