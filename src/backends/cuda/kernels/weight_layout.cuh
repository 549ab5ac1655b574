#pragma once

// What a slice of weights holds, and how it becomes the A operand of the tensor cores.
//
// Lane 4g + t of a warp owns rows 2g and 2g + 1 of the tile, and columns 32t to 32t + 31 of the slice: one run, so it
// prepares scales once for 64 weights. Step s of the eight in a slice multiplies columns 4s to 4s + 3 of each run;
// activations are ordered to match. Each part of a slice is an array over the lanes, so reads never conflict.
//
// Codes are never converted. Masked out of their word they already are f16 subnormals, code * 2^-24 (or 2^-20 for the
// upper nibble), and one fused multiply-add gives two weights. The row's scale makes up for the power of two.

#include <type_traits>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/kernels/string_layout.cuh"
#include "backends/cuda/weight.h"
#include "quant/formats.h"

namespace wayra::cuda {

inline constexpr int kHalfSteps = 4;  // steps in half a slice, which is what a lane loads at a time
inline constexpr int kRunPairs = kRun / 2;

// Word `word` of a lane, in an array of 16-byte pieces over the lanes.
WAYRA_DEVICE int word_offset(int word, int lane) { return (word / 4 * kWarp + lane) * 16 + word % 4 * 4; }

template <int kWords>
WAYRA_DEVICE void load_words(uint32_t (&words)[kWords], const std::byte* array, int first_word, int lane) {
#pragma unroll
  for (int i = 0; i < kWords; i += 4) {
    const auto piece = at<uint4>(array + word_offset(first_word + i, lane));
    words[i] = piece.x, words[i + 1] = piece.y, words[i + 2] = piece.z, words[i + 3] = piece.w;
  }
}

// Word 2p + r of a lane is pair p of its row r.
struct HalfLayout {
  static constexpr int kSliceBytes = kTileRows * kSliceColumns * 2;
  static constexpr int kHeaderBytes = 0;

  struct Scales {};
  struct Codes {
    uint32_t words[4 * kHalfSteps];
  };

  static WAYRA_DEVICE Scales scales(const std::byte* /*slice*/, const std::byte* /*header*/, int /*lane*/) {
    return {};
  }

  static WAYRA_DEVICE Codes codes(const std::byte* slice, int half, int lane, const std::byte* /*codebook*/ = nullptr) {
    Codes codes;
    load_words(codes.words, slice, half * 4 * kHalfSteps, lane);
    return codes;
  }

  static WAYRA_DEVICE void decode(const Codes& codes, Scales /*scales*/, int /*half*/, int step, uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = codes.words[4 * step + i];
  }
};

template <int kBits, int kZero, int kGroup, bool kTwoLevel, bool kOffset>
struct AffineLayout {
  static_assert(kBits == 8 || (kBits >= 4 && kBits <= 6));
  static_assert(kGroup == kRun || (kGroup == kRun / 2 && kTwoLevel && !kOffset));
  static_assert(!kOffset || kZero == 0);

  static constexpr int kGroups = kRun / kGroup;
  static constexpr int kLowWords = kBits == 8 ? 8 : 4;  // in half a slice, for each lane
  static constexpr int kHighBits = kBits == 8 ? 0 : kBits - 4;
  static constexpr int kPairsInHighWord = kHighBits == 0 ? 1 : 8 / kHighBits;
  static constexpr int kScaleWords = kOffset ? 2 : 1;  // the scales of both rows, then their offsets

  static constexpr int kHighStart = 2 * kLowWords * 4 * kWarp;
  static constexpr int kScalesStart = kHighStart + 2 * kHighBits * 4 * kWarp;
  // With two levels a lane has four sub-values: of six bits where there are offsets, else of eight.
  static constexpr int kSliceBytes = kScalesStart + (!kTwoLevel ? 4 * kScaleWords : kOffset ? 3 : 4) * kWarp;
  static constexpr int kHeaderBytes = kTwoLevel ? kTileRows * 2 * kScaleWords : 0;

  // What a code of 1 is worth as f16, in each of a lane's rows.
  static WAYRA_PORTABLE constexpr float unit(int row) { return row == 1 && kBits != 8 ? 0x1p-20F : 0x1p-24F; }

  // Each half2 here holds the lane's two rows. weight * unit = scale * sub_scale * code + offset * sub_offset
  struct Factors {
    half2 scale, offset, sub_scale[kGroups], sub_offset;
  };
  struct Scales {
    half2 step[kGroups], base[kGroups];
  };
  struct Codes {
    uint32_t low[kLowWords];
    uint32_t high[kHighBits == 0 ? 1 : kHighBits];
  };

  static WAYRA_DEVICE int scales_offset(int lane) {
    return kTwoLevel ? lane / 4 * 4 * kScaleWords : lane * 4 * kScaleWords;
  }
  static WAYRA_DEVICE int high_offset(int half, int lane) { return kHighStart + (half * kWarp + lane) * 4 * kHighBits; }

  // How far right the word of high bits turns to bring a pair's bits just above their nibbles.
  static WAYRA_PORTABLE constexpr int high_turn(int pair) {
    const int position = pair % kPairsInHighWord * kHighBits;
    return position % 4 + position / 4 * 8;
  }

  static WAYRA_DEVICE Factors factors(const std::byte* slice, const std::byte* header, int lane) {
    Factors factors;
    const std::byte* own = (kTwoLevel ? header : slice + kScalesStart) + scales_offset(lane);
    if constexpr (kOffset) {
      const auto both = at<uint2>(own);
      factors.scale = as_half2(both.x), factors.offset = as_half2(both.y);
    } else {
      factors.scale = at<half2>(own);
    }
    factors.sub_offset = __floats2half2_rn(unit(0), unit(1));
    if constexpr (kTwoLevel && kOffset) {
      const uint32_t bits = __byte_perm(at<uint16_t>(slice + kScalesStart + 2 * lane),
                                        at<uint8_t>(slice + kScalesStart + 2 * kWarp + lane), 0x4110);
      // Under the exponents of 1024 and 64, the two fields count whole numbers.
      factors.sub_scale[0] = __hsub2(as_half2((bits & 0x03f0003f) | 0x54006400), as_half2(0x54006400));
      factors.sub_offset = as_half2(bits >> 6 & 0x03f0003f);
    } else if constexpr (kTwoLevel) {
      const auto bits = at<uint32_t>(slice + kScalesStart + 4 * lane);
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const half2 biased = as_half2(__byte_perm(bits, 0x64646464, i == 0 ? 0x4240 : 0x4341));
        factors.sub_scale[i] = __hsub2(biased, __float2half2_rn(1024 + 128));
      }
    } else {
      factors.sub_scale[0] = __float2half2_rn(1);
    }
    return factors;
  }

  static WAYRA_DEVICE Scales scales(const std::byte* slice, const std::byte* header, int lane) {
    const Factors from = factors(slice, header, lane);
    Scales scales;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      scales.step[i] = kTwoLevel ? __hmul2(from.scale, from.sub_scale[i]) : from.scale;
      scales.base[i] = kOffset ? __hmul2(from.offset, from.sub_offset)
                               : __hmul2(scales.step[i], __floats2half2_rn(-kZero * unit(0), -kZero * unit(1)));
    }
    return scales;
  }

  static WAYRA_DEVICE Codes codes(const std::byte* slice, int half, int lane, const std::byte* /*codebook*/ = nullptr) {
    Codes codes;
    load_words(codes.low, slice, half * kLowWords, lane);
    if constexpr (kHighBits == 1) codes.high[0] = at<uint32_t>(slice + high_offset(half, lane));
    if constexpr (kHighBits == 2) {
      const auto both = at<uint2>(slice + high_offset(half, lane));
      codes.high[0] = both.x, codes.high[1] = both.y;
    }
    return codes;
  }

  // Codes 2 * pair and 2 * pair + 1 of this half of the run, times the row's unit.
  static WAYRA_DEVICE half2 code_pair(const Codes& codes, int pair, int row) {
    if constexpr (kBits == 8) {
      return as_half2(row == 0 ? codes.low[pair] & 0x00ff00ff : __byte_perm(codes.low[pair], 0, 0x4341));
    } else {
      uint32_t bits = codes.low[pair / 2] >> (pair % 2 * 8) & 0x000f000fU << (4 * row);
      if constexpr (kHighBits != 0) {
        const uint32_t high = codes.high[pair / kPairsInHighWord];
        bits |= __funnelshift_r(high, high, high_turn(pair)) & ((1U << kHighBits) - 1) * 0x00100010U << (4 * row);
      }
      return as_half2(bits);
    }
  }

  static WAYRA_DEVICE void decode(const Codes& codes, const Scales& scales, int half, int step, uint32_t (&a)[4]) {
    const half2 steps = scales.step[half % kGroups];
    const half2 bases = scales.base[half % kGroups];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      a[2 * i] = as_bits(__hfma2(code_pair(codes, 2 * step + i, 0), __low2half2(steps), __low2half2(bases)));
      a[2 * i + 1] = as_bits(__hfma2(code_pair(codes, 2 * step + i, 1), __high2half2(steps), __high2half2(bases)));
    }
  }
};

template <class Format>
using LayoutOf = std::conditional_t<is_common(Format::kAffine),
                                    AffineLayout<Format::kAffine.bits, Format::kAffine.zero, Format::kAffine.group,
                                                 Format::kAffine.two_level(), Format::kAffine.has_offset>,
                                    StringLayout<Format>>;

// Where a slice lies in its chunk. The header is kSliceBytes from the chunk's start.
template <class Layout>
WAYRA_DEVICE int slice_offset(int slice) {
  return slice % 2 * (Layout::kSliceBytes + Layout::kHeaderBytes);
}

template <bool kAll, class Visitor, class... Formats>
WAYRA_DEVICE void visit_layout(Type type, Visitor&& visitor, FormatList<Formats...> /*formats*/) {
  const auto visit = [&]<class Format>(Format) {
    if constexpr (kAll || is_common(Format::kAffine)) {
      return type == Format::kType && (visitor(LayoutOf<Format>{}), true);
    } else {
      return false;
    }
  };
  if (!(visit(Formats{}) || ...)) visitor(HalfLayout{});
}

// Calls `visitor` with a value of the layout in which `type` is stored. Without kAll, `type` must be common.
template <bool kAll = false, class Visitor>
WAYRA_DEVICE void visit_layout(Type type, Visitor&& visitor) {
  visit_layout<kAll>(type, visitor, BlockFormats{});
}

// Random reads of a grid take several times as long from the L1 cache as from shared memory. All threads of a block
// call this, and meet at a barrier before the copy is used.
WAYRA_DEVICE void copy_codebook(const TiledMatrix& matrix, std::byte* to) {
#pragma unroll 2
  for (int i = threadIdx.x * 16; i < matrix.codebook_bytes; i += blockDim.x * 16) {
    at<uint4>(to + i) = at<uint4>(matrix.codebook + i);
  }
}

}  // namespace wayra::cuda
