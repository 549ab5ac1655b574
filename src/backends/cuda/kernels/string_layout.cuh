#pragma once

// Decodes the strings of lane_string.h. Every position in a string is a constant once the kernel's loops are unrolled.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/lane_string.h"

namespace wayra::cuda {

// Eight of the 16 magnitudes of a table, as the two words that `permute` picks from.
constexpr uint64_t table_magnitudes(int first) {
  uint64_t bytes = 0;
  for (int i = 0; i < 8; ++i) bytes |= static_cast<uint64_t>(kIq4Values[first + i] * (first == 0 ? -1 : 1)) << 8 * i;
  return bytes;
}

template <class Format>
struct StringLayout {
  static constexpr LaneString kString{Format::kAffine, Format::kSubRange};
  static constexpr int kSliceBytes = kString.slice_bytes;
  static constexpr int kHeaderBytes = kString.header_bytes;
  static constexpr Coding kCoding = kString.coding;
  static constexpr int kBits = kString.code_bits;
  static constexpr int kGroups = kString.groups;
  static constexpr int kWidth = kString.affine.width;
  static constexpr bool kHasBase = kString.affine.has_offset || kString.twice_zero() != 0;
  static_assert(kString.bytes <= 4 * LaneString::kMaxWords && kString.row_sub_bits <= 16);
  static_assert(kCoding != Coding::fields || kBits <= 3);

  // Each half2 holds the lane's two rows.
  struct Scales {
    half2 step[kGroups], base[kGroups];
    uint32_t signs[2];
  };
  // The string, or for a grid the entries: those of one row, then those of the other.
  struct Codes {
    uint32_t words[LaneString::kMaxWords + 1];
  };

  static WAYRA_DEVICE Scales scales(const std::byte* slice, const std::byte* header, int lane) {
    constexpr LaneString kOwn = kString;
    const Codes string = load(slice, lane);
    const std::byte* floats = (kHeaderBytes > 0 ? header : slice) + kOwn.scale_place(lane);
    Scales scales;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      scales.step[i] = step(string, floats, i);
      if constexpr (kOwn.affine.has_offset) {
        const half2 sub_offset = __hmul2(sub_value(string, kGroups + i), units(1));
        scales.base[i] = __hmul2(at<half2>(floats + 4), sub_offset);
      } else if constexpr (kOwn.twice_zero() % 2 != 0) {
        scales.base[i] = __hmul2(times(scales.step[i], 0.5F), units(-kOwn.twice_zero()));
      } else {
        scales.base[i] = __hmul2(scales.step[i], units(-kOwn.twice_zero() / 2));
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      scales.signs[row] = kOwn.subs_in_signs > 0 ? complete_signs(string.words[row]) : string.words[row];
    }
    return scales;
  }

  static WAYRA_DEVICE Codes codes(const std::byte* slice, int half, int lane, const std::byte* codebook) {
    const Codes string = load(slice, lane);
    if constexpr (kWidth == 1) {
      return string;
    } else {
      constexpr int kEntries = kRun / kWidth;  // of both rows
      constexpr int kShift = kCoding == Coding::signed_grid && kWidth == 8 ? 3 : 2;
      Codes entries;
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        uint32_t place = field(string, kString.codes_start + (half * kEntries + i) * kBits, kBits, kShift);
        if constexpr (kString.affine.shared_bits > 0) {
          constexpr int kShared = kString.affine.shared_bits;
          place |= field(string, kString.shared_start + 2 * i / kEntries * kShared, kShared, kBits + kShift);
        }
        if constexpr (kShift == 3) {
          const auto both = at<uint2>(codebook + place);
          entries.words[2 * i] = both.x, entries.words[2 * i + 1] = both.y;
        } else {
          entries.words[i] = at<uint32_t>(codebook + place);
        }
      }
      return entries;
    }
  }

  static WAYRA_DEVICE void decode(const Codes& codes, const Scales& scales, int half, int step, uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i % 2;
      const Pair pair = code_pair(codes, scales, half, 2 * step + i / 2, row);
      half2 steps = scales.step[half % kGroups];
      if (pair.excess > 0) steps = times(steps, 1.F / (1 << pair.excess));
      const auto own = [&](half2 both) { return row == 0 ? __low2half2(both) : __high2half2(both); };
      a[i] = as_bits(kHasBase ? __hfma2(as_half2(pair.bits), own(steps), own(scales.base[half % kGroups]))
                              : __hmul2(as_half2(pair.bits), own(steps)));
    }
  }

 private:
  // Two codes times the row's unit. Where a shift is saved, they are `excess` bits higher, and the step makes up for
  // it.
  struct Pair {
    uint32_t bits;
    int excess = 0;
  };

  static WAYRA_DEVICE half2 times(half2 value, float factor) { return __hmul2(value, __float2half2_rn(factor)); }

  static WAYRA_DEVICE half2 units(int multiple) {
    constexpr float kFirst = kString.code_unit(0);
    constexpr float kSecond = kString.code_unit(1);
    return __floats2half2_rn(multiple * kFirst, multiple * kSecond);
  }

  // Pieces that are not used are never read.
  template <int kByte = 0>
  static WAYRA_DEVICE Codes load(const std::byte* slice, int lane, Codes string = {}) {
    if constexpr (kByte == kString.bytes) {
      return string;
    } else {
      constexpr int kSize = piece_size(kString.bytes, kByte);
      const std::byte* piece = slice + kByte * kWarp + lane * kSize;
      uint32_t* words = &string.words[kByte / 4];
      if constexpr (kSize == 16) {
        const auto four = at<uint4>(piece);
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
      } else if constexpr (kSize == 8) {
        const auto two = at<uint2>(piece);
        words[0] = two.x, words[1] = two.y;
      } else {
        words[0] |= (kSize == 4   ? at<uint32_t>(piece)
                     : kSize == 2 ? at<uint16_t>(piece)
                                  : at<uint8_t>(piece))
                    << kByte % 4 * 8;
      }
      return load<kByte + kSize>(slice, lane, string);
    }
  }

  // The 32 bits that have the string's bit `first` at bit `to`, of which `count` from there on are needed.
  static WAYRA_DEVICE uint32_t window(const Codes& string, int first, int count, int to = 0) {
    const uint32_t* words = &string.words[first / 32];
    const int shift = first % 32 - to;
    if (shift < 0) return words[0] << -shift;
    return first % 32 + count <= 32 ? words[0] >> shift : __funnelshift_r(words[0], words[1], shift);
  }

  static WAYRA_DEVICE uint32_t field(const Codes& string, int first, int count, int to) {
    // One instruction in place of two, and in the pipeline that has less to do.
    if (count == 8 && first % 8 == 0) return __dp4a(string.words[first / 32], 1U << (to + first % 32), 0U);
    return window(string, first, count, to) & ((1U << count) - 1) << to;
  }

  // Of both rows, 16 bits apart.
  static WAYRA_DEVICE uint32_t sub_fields(const Codes& string, int index) {
    constexpr int kRowBits = kString.row_sub_bits;
    constexpr uint32_t kMask = ((1U << kString.sub_bits) - 1) * 0x10001;
    if (index < kString.subs_in_signs) return __byte_perm(string.words[0], string.words[1], 0x5410) & kMask;
    const uint32_t both = __byte_perm(window(string, kString.subs_start, kRowBits),
                                      window(string, kString.subs_start + kRowBits, kRowBits), 0x5410);
    return both >> (index - kString.subs_in_signs) * kString.sub_bits & kMask;
  }

  // Under the exponent of 1024, a field counts whole numbers.
  static WAYRA_DEVICE half2 sub_value(const Codes& string, int index) {
    constexpr int kStride = kString.range.stride;
    return __hfma2(as_half2(sub_fields(string, index) | 0x64006400), __float2half2_rn(kStride),
                   __float2half2_rn(kString.range.lowest - 1024 * kStride));
  }

  static WAYRA_DEVICE half2 step(const Codes& string, const std::byte* floats, int group) {
    if constexpr (kString.affine.scaling == Scaling::E8M0) {
      return as_half2(__vsubus2((14 + 15) * 0x10001, sub_fields(string, group)) << 10);
    } else if constexpr (kString.affine.scaling == Scaling::E4M3) {
      return times(as_half2(sub_fields(string, group) << 7), 0x1p14F);
    } else if constexpr (kString.subs > 0) {
      return __hmul2(at<half2>(floats), sub_value(string, group));
    } else {
      return at<half2>(floats);
    }
  }

  // Of the eight in this half of the run.
  static WAYRA_DEVICE Pair code_pair(const Codes& codes, const Scales& scales, int half, int pair, int row) {
    if constexpr (kCoding == Coding::fields) {
      return field_pair(codes, half, 2 * pair + row);
    } else if constexpr (kCoding == Coding::trits) {
      return {trit_pair(codes, half * 16 + 2 * pair + row) & 0x03000300};
    } else if constexpr (kCoding == Coding::table) {
      const uint32_t bytes = table_quad(codes.words[half * 4 + pair / 2], row);
      return {__byte_perm(bytes, 0, pair % 2 == 0 ? 0x4240 : 0x4341)};
    } else if constexpr (kCoding == Coding::small_float) {
      uint32_t word = codes.words[half * 4 + pair / 2];
      if (row == 1) word = (word >> 3 & 0x7f7f7f7f) | (word << 7 & 0x80808080);
      return {(pair % 2 == 0 ? word : word << 8) & 0x8e008e00};
    } else if constexpr (kCoding == Coding::signed_grid) {
      const uint32_t signs = scales.signs[row] << (7 - sign_place(half * 4 + pair / 2)) & 0x80808080;
      return {__byte_perm(codes.words[row * 4 + pair / 2], signs, pair % 2 == 0 ? 0x5140 : 0x7362)};
    } else {
      return {codes.words[row * 2 + pair / 4] >> (pair & 2) * 4 & 0x000f000fU << pair % 2 * 4, pair % 2 * 4};
    }
  }

  static WAYRA_DEVICE Pair field_pair(const Codes& codes, int half, int pair) {
    const uint32_t* words = &codes.words[half * kBits];
    if (kBits == 3 && pair == 15) {
      return {(words[0] >> 12 & 0x80008) | (words[1] >> 11 & 0x100010) | (words[2] >> 10 & 0x200020)};
    }
    const int spot = pair % (8 / kBits);
    const uint32_t word = window(codes, half * kBits * 32 + field_place(kBits, pair), kBits, spot * kBits);
    return {word & ((1U << kBits) - 1) * 0x10001 << spot * kBits, spot / 2 * 2 * kBits};
  }

  // Tripling a fraction moves its first digit to the byte above.
  static WAYRA_DEVICE uint32_t trit_pair(const Codes& codes, int pair) {
    if (pair >= LaneString::kTritPairs) return codes.words[3] * 0x1001 << (pair % 2 == 0 ? 8 : 6);
    uint32_t fractions = codes.words[pair / 10] >> pair / 5 % 2 * 8;
#pragma unroll
    for (int digit = 0; digit < 5; ++digit) {
      if (digit <= pair % 5) fractions = (fractions & 0x00ff00ff) * 3;
    }
    return fractions;
  }

  // Four values, each 128 more. A nibble whose top bit is set picks 0, so each picks from only one half of the table.
  static WAYRA_DEVICE uint32_t table_quad(uint32_t nibbles, int row) {
    constexpr uint64_t kNegative = table_magnitudes(0);
    constexpr uint64_t kPositive = table_magnitudes(8);
    const uint32_t own = nibbles >> 16 * row;
    return 0x80808080 - permute(kNegative, own) + permute(kPositive, own ^ 0x8888);
  }
};

}  // namespace wayra::cuda
