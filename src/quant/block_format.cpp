#include "quant/block_format.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/small_float.h"
#include "quant/formats.h"

namespace wayra {
namespace {

template <class Format>
void unpack_block(const uint8_t* __restrict block, BlockParts& __restrict parts) {
  constexpr Affine kAffine = Format::kAffine;
  constexpr int kCodes = kRun / kAffine.width;
  static_assert(kAffine.block <= BlockParts::kMaxBlock && kAffine.block / kAffine.group <= BlockParts::kMaxGroups);
  parts.scale = Format::scale(block);
  if (kAffine.has_offset) parts.offset = Format::offset(block);
  for (int group = 0; group < kAffine.block / kAffine.group; ++group) {
    parts.sub_scales[group] = Format::sub_scale(block, group);
    if (kAffine.has_offset) parts.sub_offsets[group] = Format::sub_offset(block, group);
  }
  for (int run = 0; run < kAffine.block / kRun; ++run) {
    if constexpr (kAffine.is_grid()) {
      for (int i = 0; i < kCodes; ++i) parts.entries[run * kCodes + i] = Format::code(block, run, i);
      for (int i = 0; i < kRun / 8; ++i) parts.signs[run * kRun / 8 + i] = Format::signs(block, run, i);
    } else {
      // In halves, because small formats keep each half of a run in its own bits.
#pragma GCC unroll 1
      for (int i = 0; i < kRun / 2; ++i) {
        parts.codes[run * kRun + i] = Format::code(block, run, i);
        parts.codes[run * kRun + kRun / 2 + i] = Format::code(block, run, kRun / 2 + i);
      }
    }
  }
}

template <class... Formats>
constexpr auto describe(FormatList<Formats...> /*formats*/) {
  return std::array{
      BlockFormat{Formats::kType, Formats::kBytes, Formats::kAffine, Formats::kSubRange, unpack_block<Formats>}...};
}

constexpr auto kFormats = describe(BlockFormats{});

void find_values(const Affine& affine, const BlockParts& parts, int8_t* __restrict values) {
  const int count = affine.block;
  const int width = affine.width;
  if (affine.is_linear()) {
    for (int i = 0; i < count; ++i) values[i] = static_cast<int8_t>(parts.codes[i] - affine.zero);
    return;
  }
  const int8_t* codebook = codebook_values(affine.codebook).data();
  if (affine.is_table()) {
    for (int i = 0; i < count; ++i) values[i] = codebook[parts.codes[i]];
    return;
  }
  for (int entry = 0, i = 0; i < count; ++entry) {
    const int8_t* vector = codebook + ptrdiff_t{parts.entries[entry]} * width;
    for (int place = 0; place < width; ++place, ++i) {
      values[i] = static_cast<int8_t>(vector[place] * (1 - 2 * bit_at(parts.signs, i)));
    }
  }
}

}  // namespace

const BlockFormat& block_format(Type type) {
  const auto found = std::ranges::find(kFormats, type, &BlockFormat::type);
  require(found != kFormats.end(), "{} is not a block format", type);
  return *found;
}

void expand_block(const Affine& affine, const BlockParts& parts, float* weights) {
  constexpr int kPiece = 16;  // divides every group
  int8_t values[BlockParts::kMaxBlock];
  find_values(affine, parts, values);
  const float scale = from_f16(parts.scale);
  const float offset = affine.has_offset ? from_f16(parts.offset) : 0;
  for (int group = 0, first = 0; first < affine.block; ++group) {
    const float step = step_of(affine, scale, parts.sub_scales[group]);
    // Adding a negative zero changes nothing, not even the sign of a zero.
    const float base = affine.has_offset ? offset * static_cast<float>(parts.sub_offsets[group]) : -0.0F;
    for (const int end = first + affine.group; first < end; first += kPiece) {
      for (int i = 0; i < kPiece; ++i) weights[first + i] = step * static_cast<float>(values[first + i]) + base;
    }
  }
}

}  // namespace wayra
