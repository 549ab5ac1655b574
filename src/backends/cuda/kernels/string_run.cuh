#pragma once

// Moves one run between a file's block and a lane's string. It is not compiled for each format, since only loading and
// row look-ups use it.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/lane_string.h"
#include "quant/formats.h"

namespace wayra::cuda {

struct RunParts {
  float scale, offset;
  int subs[4];     // the sub-scales, then the sub-offsets
  uint32_t signs;  // a bit for each weight
  uint16_t codes[kRun];
};

// The compiler would inline it into each of its callers.
static __device__ __noinline__ void read_run(Type type, const std::byte* row, int first_column, RunParts& parts) {
  const auto read = [&]<class Format>(Format) {
    constexpr Affine kAffine = Format::kAffine;
    constexpr int kGroups = kAffine.group < kRun ? 2 : 1;
    const auto* block = reinterpret_cast<const uint8_t*>(row) + first_column / kAffine.block * Format::kBytes;
    const int run = first_column % kAffine.block / kRun;
    parts.scale = __half2float(__ushort_as_half(Format::scale(block)));
    parts.offset = __half2float(__ushort_as_half(Format::offset(block)));
    for (int i = 0; i < kGroups; ++i) {
      parts.subs[i] = Format::sub_scale(block, run * kGroups + i);
      parts.subs[kGroups + i] = Format::sub_offset(block, run * kGroups + i);
    }
#pragma unroll 1
    for (int i = 0; i < kRun / 8; ++i) parts.signs |= static_cast<uint32_t>(Format::signs(block, run, i)) << 8 * i;
#pragma unroll 1
    for (int i = 0; i < kRun / kAffine.width; ++i) parts.codes[i] = Format::code(block, run, i);
  };
  visit_format(type, [&]<class Format>(Format format) {
    if constexpr (!is_common(Format::kAffine)) read(format);
  });
}

WAYRA_DEVICE float weight_of(const LaneString& string, const std::byte* codebook, const RunParts& parts, int index) {
  const Affine& affine = string.affine;
  const int code = parts.codes[affine.width == 1 ? index : affine.width == 4 ? index / 4 : index / 8];
  int value = code - affine.zero;
  if (string.coding == Coding::nibble_grid) {
    value = 2 * (at<uint32_t>(codebook + 4 * code) >> nibble_place(index % 8) & 15) - string.twice_zero();
  } else if (!affine.is_linear()) {
    value = at<int8_t>(codebook + code * affine.width + (index & (affine.width - 1)));
  }
  if ((parts.signs >> index & 1) != 0) value = -value;
  const int group = index * string.groups / kRun;
  const float scaled = step_of(affine, parts.scale, string.subs > 0 ? parts.subs[group] : 1) * value;
  return affine.has_offset ? scaled + parts.offset * parts.subs[string.groups + group] : scaled;
}

// A lane's string, as it is built or taken apart. `exponent` is that of the power of two that a row is stored with.
class StringBits {
 public:
  WAYRA_DEVICE explicit StringBits(const LaneString& string) : string_(string) {}

  WAYRA_DEVICE void load(const std::byte* slice, int lane) {
    for (int i = 0; i < string_.bytes; ++i) put(8 * i, at<uint8_t>(slice + byte_place(string_.bytes, i, lane)));
  }

  WAYRA_DEVICE void store(std::byte* slice, int lane) const {
    for (int i = 0; i < string_.bytes; ++i) {
      const uint32_t byte = get(8 * i, 8);
      // Five digits were summed as a whole number.
      const bool is_fraction = string_.coding == Coding::trits && i < LaneString::kTritPairs * 2 / 5;
      at<uint8_t>(slice + byte_place(string_.bytes, i, lane)) = is_fraction ? ceil_div(byte * 256, 243U) : byte;
    }
  }

  WAYRA_DEVICE void add_run(const RunParts& parts, int row, int exponent) {
#pragma unroll 1
    for (int i = 0; string_.codes_start > 0 && i < kRun; ++i) {
      if (string_.subs_in_signs == 0 || i % 8 != 0) put(32 * row + sign_bit(i), parts.signs >> i & 1);
    }
#pragma unroll 1
    for (int i = 0, count = kRun / string_.affine.width; i < count; ++i) put_code(row, i, parts.codes[i]);
    put(shared_place(row), parts.codes[0] >> string_.code_bits);
#pragma unroll 1
    for (int i = 0; i < string_.subs; ++i) {
      put(sub_place(row, i), (relative(parts.subs[i], exponent) - string_.range.lowest) / string_.range.stride &
                                 ((1 << string_.sub_bits) - 1));
    }
  }

  // All but the scale and the offset.
  WAYRA_DEVICE RunParts run(int row, int exponent) const {
    RunParts parts{};
    const uint32_t signs = string_.subs_in_signs > 0 ? complete_signs(words_[row]) : words_[row];
#pragma unroll 1
    for (int i = 0; string_.codes_start > 0 && i < kRun; ++i) parts.signs |= (signs >> sign_bit(i) & 1) << i;
    const uint32_t shared = get(shared_place(row), string_.affine.shared_bits) << string_.code_bits;
#pragma unroll 1
    for (int i = 0, count = kRun / string_.affine.width; i < count; ++i) parts.codes[i] = code(row, i) | shared;
#pragma unroll 1
    for (int i = 0; i < string_.subs; ++i) {
      const int stored = get(sub_place(row, i), string_.sub_bits);
      parts.subs[i] = relative(stored * string_.range.stride + string_.range.lowest, exponent);
    }
    return parts;
  }

 private:
  // Adding, unlike setting bits, also sums ternary digits.
  WAYRA_DEVICE void put(int first, uint32_t value) {
    const uint64_t wide = uint64_t{value} << first % 32;
    words_[first / 32] += static_cast<uint32_t>(wide);
    if (wide >> 32 != 0) words_[first / 32 + 1] += wide >> 32;
  }

  WAYRA_DEVICE uint32_t get(int first, int count) const {
    return __funnelshift_r(words_[first / 32], words_[first / 32 + 1], first % 32) & ((1U << count) - 1);
  }

  static WAYRA_DEVICE int sign_bit(int weight) { return weight % 4 * 8 + sign_place(weight / 4); }
  WAYRA_DEVICE int shared_place(int row) const { return string_.shared_start + row * string_.affine.shared_bits; }
  WAYRA_DEVICE int sub_place(int row, int index) const {
    if (index < string_.subs_in_signs) return 32 * row;
    return string_.subs_start + row * string_.row_sub_bits + (index - string_.subs_in_signs) * string_.sub_bits;
  }

  // It is its own inverse.
  WAYRA_DEVICE int relative(int sub_scale, int exponent) const {
    return string_.affine.scaling == Scaling::E8M0 ? LaneString::kTopExponent - exponent - sub_scale : sub_scale;
  }

  // Of both runs, in the order in which they are decoded.
  static WAYRA_DEVICE int pair_of(int row, int index) { return index / 2 * 2 + row; }

  WAYRA_DEVICE bool is_scattered(int row, int index) const {
    return string_.code_bits == 3 && pair_of(row, index) % 16 == 15;
  }

  WAYRA_DEVICE int code_place(int row, int index) const {
    const int bits = string_.code_bits;
    const int pair = pair_of(row, index);
    const int side = index % 2;
    switch (string_.coding) {
      case Coding::fields:
        return pair / 16 * bits * 32 + side * 16 + (is_scattered(row, index) ? 15 : field_place(bits, pair % 16));
      case Coding::trits:
        return pair < LaneString::kTritPairs ? pair / 10 * 32 + pair / 5 % 2 * 8 + side * 16 : 96 + side * 4 + row * 2;
      case Coding::table:
        return index / 4 * 32 + row * 16 + side * 8 + (index & 2) * 2;
      case Coding::small_float:
        return index / 4 * 32 + side * 16 + (~index & 2) * 4;
      default: {
        const int in_half = string_.affine.width == 8 ? 2 : 4;
        return string_.codes_start + (index + (index >= in_half ? in_half : 0) + row * in_half) * bits;
      }
    }
  }

  WAYRA_DEVICE void put_code(int row, int index, uint32_t code) {
    const int place = code_place(row, index);
    if (is_scattered(row, index)) {
      for (int bit = 0; bit < 3; ++bit) put(place + 32 * bit, code >> bit & 1);
    } else if (string_.coding == Coding::small_float) {
      put(place, row == 0 ? (code & 7) << 1 | code >> 3 << 7 : (code & 7) << 4 | code >> 3);
    } else if (string_.coding == Coding::trits && pair_of(row, index) < LaneString::kTritPairs) {
      put(place, code * power_of_three(4 - pair_of(row, index) % 5));
    } else {
      put(place, code & ((1U << string_.code_bits) - 1));
    }
  }

  WAYRA_DEVICE uint32_t code(int row, int index) const {
    const int place = code_place(row, index);
    if (is_scattered(row, index)) return get(place, 1) | get(place + 32, 1) << 1 | get(place + 64, 1) << 2;
    if (string_.coding == Coding::small_float) {
      return get(place + (row == 0 ? 1 : 4), 3) | get(place + (row == 0 ? 7 : 0), 1) << 3;
    }
    if (string_.coding == Coding::trits && pair_of(row, index) < LaneString::kTritPairs) {
      return (get(place, 8) * power_of_three(pair_of(row, index) % 5) & 255) * 3 >> 8;
    }
    return get(place, string_.code_bits);
  }

  const LaneString& string_;
  uint32_t words_[LaneString::kMaxWords + 1] = {};
};

struct RunMeasure {
  float peak;  // the largest value that will be stored as f16
  float squares;
};

// A source for the repack kernel.
class StringRun {
 public:
  WAYRA_DEVICE StringRun(const TiledMatrix& matrix, const LaneString& string, const std::byte* row, int first_column,
                         int columns)
      : string_(string), codebook_(matrix.codebook) {
    if (first_column < columns) read_run(matrix.type, row, first_column, parts_);
  }

  WAYRA_DEVICE RunMeasure measure() const {
    const Affine& affine = string_.affine;
    // Every row of E4M3 steps is stored with the power of two that suits the largest of them.
    RunMeasure result{.peak = affine.scaling == Scaling::E4M3 ? step_of(affine, 1, 127) : 0};
    if (affine.scaling == Scaling::E8M0) result.peak = step_of(affine, 1, parts_.subs[0]);
    for (int i = 0; affine.scaling == Scaling::Half && i < string_.groups; ++i) {
      const float step = parts_.scale * max(abs(parts_.subs[i]), 1);
      result.peak = fmaxf(result.peak, fmaxf(fabsf(step), fabsf(parts_.offset)));
    }
#pragma unroll 1
    for (int i = 0; i < kRun; ++i) {
      const float weight = weight_of(string_, codebook_, parts_, i);
      result.squares += weight * weight;
    }
    return result;
  }

  static WAYRA_DEVICE void store(const StringRun (&runs)[2], const float (&factors)[2], std::byte* slice,
                                 std::byte* header, int lane) {
    const LaneString& string = runs[0].string_;
    StringBits bits(string);
#pragma unroll 1
    for (int row = 0; row < 2; ++row) bits.add_run(runs[row].parts_, row, ilogbf(factors[row]));
    bits.store(slice, lane);
    std::byte* floats = string.header_bytes > 0 ? header : slice;
    if (string.scale_bytes == 0 || floats == nullptr || lane * kRun % min(string.affine.block, kSliceColumns) != 0)
      return;
    floats += string.scale_place(lane);
    const RunParts& first = runs[0].parts_;
    const RunParts& second = runs[1].parts_;
    at<uint32_t>(floats) = pack_halves(first.scale * factors[0], second.scale * factors[1]);
    if (string.affine.has_offset)
      at<uint32_t>(floats + 4) = pack_halves(first.offset * factors[0], second.offset * factors[1]);
  }

 private:
  const LaneString& string_;
  const std::byte* codebook_;
  RunParts parts_{};
};

// The run of row `side` that a lane holds, as it was in the file.
WAYRA_DEVICE RunParts stored_run(const LaneString& string, const std::byte* slice, const std::byte* header, int lane,
                                 int side, float row_scale) {
  const float back = row_scale * string.unit(side);
  StringBits bits(string);
  bits.load(slice, lane);
  RunParts parts = bits.run(side, -ilogbf(back));
  const std::byte* floats = (string.header_bytes > 0 ? header : slice) + string.scale_place(lane) + 2 * side;
  if (string.scale_bytes > 0) parts.scale = __half2float(at<half>(floats)) * back;
  if (string.affine.has_offset) parts.offset = __half2float(at<half>(floats + 4)) * back;
  return parts;
}

}  // namespace wayra::cuda
