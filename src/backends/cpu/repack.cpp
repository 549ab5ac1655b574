#include "backends/cpu/repack.h"

#include <cstring>

#include "backends/cpu/panels.h"
#include "base/small_float.h"
#include "quant/linear_formats.h"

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
  constexpr BlockFields kFields(kAffine);
  target.set<uint16_t>(0, Format::scale(source));
  if (kAffine.has_offset) target.set<uint16_t>(kFields.offset, Format::offset(source));
#pragma GCC unroll 16
  for (int group = 0; group < kFields.sub_offsets - kFields.sub_scales; ++group) {
    target.set(kFields.sub_scales + group, static_cast<int8_t>(Format::sub_scale(source, group)));
    if (!kAffine.has_offset) continue;
    target.at(kFields.sub_offsets + group / 2 * 2, 2)[group % 2] = std::byte(Format::sub_offset(source, group));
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
  const int run_start = BlockFields(affine).codes + index / kRun * affine.bits * kQuad;
  const auto read = [&](const CodeField& field) {
    if (field.width == 0) return 0;
    return static_cast<int>(source.at(run_start + field.line * kQuad, kQuad)[index % kQuad]) >> field.shift &
           field.mask();
  };
  const CodeField low = low_field(affine.bits, quad);
  return read(low) | read(high_field(affine.bits, quad)) << low.width;
}

void read_block(const Affine& affine, const RowOfBlock& source, float* values) {
  const BlockFields fields(affine);
  const float scale = from_f16(source.get<uint16_t>(0));
  const float offset = affine.has_offset ? from_f16(source.get<uint16_t>(fields.offset)) : 0;
  for (int group = 0; group < affine.block / affine.group; ++group) {
    float step = scale;
    float base = offset;
    if (affine.two_level()) step *= source.get<int8_t>(fields.sub_scales + group);
    if (affine.two_level() && affine.has_offset) {
      base *= static_cast<int8_t>(source.at(fields.sub_offsets + group / 2 * 2, 2)[group % 2]);
    }
    for (int i = group * affine.group; i < (group + 1) * affine.group; ++i) {
      const float scaled = step * static_cast<float>(read_code(affine, source, i) - affine.zero);
      values[i] = affine.has_offset ? scaled + base : scaled;
    }
  }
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
  visit_affine(place.type, [&]<class Format>(Format) {
    const auto* block = reinterpret_cast<const uint8_t*>(source);
    for (int64_t i = 0; i < place.length; i += Format::kAffine.block) {
      write_block<Format>(block, RowOfBlock(target));
      block += Format::kBytes;
      target.block += place.product.block_bytes;
    }
  });
}

void read_panel_row(const PanelRow& place, float* values) {
  RowOfBlock source{place.panel, place.product.panel_rows, place.row};
  if (is_quantized(place.type)) {
    Affine affine{};
    visit_affine(place.type, [&]<class Format>(Format) { affine = Format::kAffine; });
    for (int64_t i = 0; i < place.length; i += affine.block, source.block += place.product.block_bytes) {
      read_block(affine, source, values + i);
    }
    return;
  }
  for (int64_t i = 0; i < place.length; ++i, source.block += place.product.block_bytes / kFloatBlock) {
    values[i] = place.type == Type::F32   ? source.get<float>(0)
                : place.type == Type::F16 ? from_f16(source.get<uint16_t>(0))
                                          : from_bf16(source.get<uint16_t>(0));
  }
}

}  // namespace wayra::cpu
