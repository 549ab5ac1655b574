// Turns compact panels into the forms that the product kernels take.

#include <cstring>

#include "backends/cpu/compact.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/expand.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint32_t> kU32;
using Words = hn::Vec<decltype(kU32)>;

constexpr int64_t kRows = kPanelRows;
constexpr int64_t kHalfBytes = int64_t{4} * kLanes;  // of the words of half a panel

// `words` is of one half of the panel.
HWY_INLINE Words load_word(const std::byte* words, int index) {
  return hn::BitCast(kU32, hn::LoadU(kU8, reinterpret_cast<const uint8_t*>(words) + index * kRows * 4));
}

HWY_INLINE void store_line(Words line, std::byte* lines, int index) {
  hn::StoreU(hn::BitCast(kU8, line), kU8, reinterpret_cast<uint8_t*>(lines) + index * kRows * 4);
}

HWY_INLINE Words masked(Words words, uint32_t mask) { return hn::And(words, hn::Set(kU32, mask)); }

HWY_INLINE Words field(const std::byte* words, int first_bit, int bits) {
  const int shift = first_bit & 31;
  Words value = hn::ShiftRightSame(load_word(words, first_bit >> 5), shift);
  if (shift + bits > 32) value = hn::Or(value, hn::ShiftLeftSame(load_word(words, (first_bit >> 5) + 1), 32 - shift));
  return masked(value, (1U << bits) - 1);
}

// Replaces the lowest nibble with what gives each octet an even count of signs.
HWY_INLINE Words complete_signs(Words signs) {
  Words parity = hn::Xor(signs, hn::ShiftRight<16>(signs));
  parity = hn::Xor(parity, hn::ShiftRight<8>(parity));
  return hn::Xor(signs, masked(hn::Xor(parity, hn::ShiftRight<4>(parity)), 15));
}

// Gathers take twice as long as scalar loads on Zen 3, so a block goes through three passes: vectors spread its codes
// over the lines, scalars replace them with their entries, and vectors add the signs.
template <int kWidth>
class GridExpander {
 public:
  explicit GridExpander(const BlockFormat& format)
      : layout_(format.affine),
        grid_(nibble_grid(format.affine)),
        sub_bits_(format.sub_range.bits()),
        shares_(format.affine.shared_bits > 0) {}

  HWY_INLINE std::byte* expand(const std::byte* block, std::byte* to) const {
    std::memcpy(to, block, 2 * kRows);
    std::memcpy(to + kFields.table * kRows, grid_.table.data(), grid_.table.size());
    const std::byte* words = block + 2 * kRows;
    std::byte* lines = to + kFields.codes * kRows;
    _Pragma("GCC unroll 1") for (int run = 0; run < kRuns; ++run)
        spread_run(words, run, to + kFields.sub_scales * kRows, lines);
    look_up(lines);
    _Pragma("GCC unroll 1") for (int run = 0; run < layout_.codes; ++run) {
      WAYRA_UNROLL for (int64_t half = 0; half < 2; ++half)
          add_signs(words + half * kHalfBytes, run, lines + half * kHalfBytes);
    }
    return to + kFields.end * kRows;
  }

 private:
  static constexpr Affine kForm = panel_form({.codebook = Codebook::Iq1, .width = kWidth});
  static constexpr PanelFields kFields{kForm};
  static constexpr int kRuns = kForm.block / kRun;
  static constexpr int kLineCodes = 8 / kWidth;

  HWY_INLINE void spread_run(const std::byte* words, int run, std::byte* sub_scales, std::byte* lines) const {
    const int line_bits = kLineCodes * layout_.code_bits;
    Words shared[2] = {hn::Zero(kU32), hn::Zero(kU32)};
    WAYRA_UNROLL for (int64_t half = 0; half < 2; ++half) {
      const Words nibble = spread_sub_scales(words + half * kHalfBytes, run, sub_scales + half * kLanes);
      if (shares_) shared[half] = hn::ShiftLeftSame(hn::ShiftRightSame(nibble, sub_bits_), line_bits);
    }
    WAYRA_UNROLL for (int octet = 0; octet < 4; ++octet) {
      const int line = 4 * run + octet;
      WAYRA_UNROLL for (int64_t half = 0; half < 2; ++half) {
        Words codes = field(words + half * kHalfBytes, 32 * layout_.codes + line * line_bits, line_bits);
        if constexpr (kLineCodes == 2) {
          codes = hn::Or(masked(codes, (1U << layout_.code_bits) - 1),
                         hn::ShiftLeft<16>(hn::ShiftRightSame(codes, layout_.code_bits)));
        }
        store_line(hn::Or(codes, shared[half]), lines + half * kHalfBytes, line);
      }
    }
  }

  // Returns the run's first nibble.
  HWY_INLINE Words spread_sub_scales(const std::byte* words, int run, std::byte* to) const {
    const int last = 32 * layout_.subs + 4 * ((run + 1) * layout_.run_subs - 1);
    const Words second = field(words, layout_.run_subs > 0 ? last : 32 * run, 4);
    const bool alone = layout_.subs_in_signs + layout_.run_subs == 1;
    const Words first = alone ? second : field(words, layout_.subs_in_signs > 0 ? 32 * run : last - 4, 4);
    store_sub_scale(first, to + kRows * 2 * run);
    store_sub_scale(second, to + kRows * (2 * run + 1));
    return first;
  }

  HWY_INLINE void store_sub_scale(Words nibble, std::byte* to) const {
    const hn::Rebind<uint8_t, decltype(kU32)> narrow;
    const Words odd = hn::Or(hn::ShiftLeft<1>(masked(nibble, (1U << sub_bits_) - 1)), hn::Set(kU32, 1));
    hn::StoreU(hn::TruncateTo(narrow, odd), narrow, reinterpret_cast<uint8_t*>(to));
  }

  HWY_INLINE void look_up(std::byte* lines) const {
    const int32_t* entries = grid_.entries.data();
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < kRows * kRuns * 16; i += 4) {
      auto codes = load_unaligned<uint32_t>(lines + i);
      asm("" : "+r"(codes));  // keeps the loop scalar
      store_unaligned(lines + i,
                      kLineCodes == 1 ? entries[codes] : entries[codes & 0xffff] | entries[codes >> 16] << 4);
    }
  }

  HWY_INLINE void add_signs(const std::byte* words, int run, std::byte* lines) const {
    const Words signs = layout_.subs_in_signs > 0 ? complete_signs(load_word(words, run)) : load_word(words, run);
    WAYRA_UNROLL for (int octet = 0; octet < 4; ++octet) {
      const Words own = masked(hn::ShiftLeftSame(signs, 3 - octet), 0x88888888);
      store_line(hn::Or(load_word(lines, 4 * run + octet), own), lines, 4 * run + octet);
    }
  }

  CompactWords layout_;
  const NibbleGrid& grid_;
  int sub_bits_;
  bool shares_;
};

// Takes the first digit off fractions that are held less 128, which tripling keeps so.
HWY_INLINE Words next_digit(hn::Vec<decltype(kI8)>& fractions) {
  const auto reaches = [&](int8_t third)
                           HWY_ATTR { return hn::VecFromMask(kI8, hn::Gt(fractions, hn::Set(kI8, third))); };
  const auto digit = hn::Neg(hn::Add(reaches(256 / 3 - 128), reaches(512 / 3 - 128)));
  fractions = hn::Add(hn::Add(fractions, fractions), fractions);
  return hn::BitCast(kU32, digit);
}

class NarrowExpander {
 public:
  explicit NarrowExpander(const BlockFormat& format) : affine_(format.affine) {}

  HWY_INLINE std::byte* expand(const std::byte* block, std::byte* to) const {
    const int64_t blocks = affine_.block / kForm.block;
    for (int64_t i = 0; i < blocks; ++i) std::memcpy(to + i * kBlockBytes, block, 2 * kRows);
    _Pragma("GCC unroll 1") for (int64_t half = 0; half < 2; ++half) {
      const std::byte* words = block + 2 * kRows + half * kHalfBytes;
      std::byte* lines = to + 2 * kRows + half * kHalfBytes;
      if (affine_.ternary) {
        expand_ternary(words, lines);
      } else if (affine_.bits == 1) {
        WAYRA_UNROLL for (int i = 0; i < 4; ++i) {
          store(masked(hn::ShiftLeft<1>(load_word(words, i)), 0xaaaaaaaa), lines, 2 * i);
          store(masked(load_word(words, i), 0xaaaaaaaa), lines, 2 * i + 1);
        }
      } else {
        WAYRA_UNROLL for (int i = 0; i < 16; ++i) store(load_word(words, i), lines, i);
      }
    }
    return to + blocks * kBlockBytes;
  }

 private:
  static constexpr Affine kForm = panel_form({.bits = 2, .group = 256, .block = 256});
  static constexpr int64_t kBlockBytes = PanelFields(kForm).end * kRows;

  // An expanded block has four lines.
  static HWY_INLINE void store(Words line, std::byte* lines, int index) {
    store_line(line, lines + index / 4 * kBlockBytes, index % 4);
  }

  static HWY_INLINE void expand_ternary(const std::byte* words, std::byte* lines) {
    Words fifths = hn::Zero(kU32);
    _Pragma("GCC unroll 1") for (int i = CompactWords::kFullTernaryLines - 1; i >= 0; --i) {
      auto fractions = hn::BitCast(kI8, hn::Xor(load_word(words, i), hn::Set(kU32, 0x80808080)));
      Words line = next_digit(fractions);
      WAYRA_UNROLL for (int digit = 1; digit < 4; ++digit) line = hn::Or(hn::ShiftLeft<2>(line), next_digit(fractions));
      store(line, lines, i);
      fifths = hn::Or(hn::ShiftLeft<2>(masked(fifths, 0x3f3f3f3f)), next_digit(fractions));
      if (i % 4 == 0 && i < 12) store(fifths, lines, CompactWords::kFullTernaryLines + i / 4);
    }
  }

  Affine affine_;
};

template <class Expander>
void expand_with(const BlockFormat& format, const std::byte* blocks, int64_t count, std::byte* to, Prefetcher ahead) {
  const Expander expander(format);
  const int64_t block_bytes = CompactWords(format.affine).bytes() * kRows;
  for (int64_t i = 0; i < count; ++i, blocks += block_bytes) {
    ahead.step();
    to = expander.expand(blocks, to);
  }
}

}  // namespace

void expand_any(const BlockFormat& format, const std::byte* blocks, int64_t count, std::byte* to, Prefetcher ahead) {
  if (format.affine.width == 8) return expand_with<GridExpander<8>>(format, blocks, count, to, ahead);
  if (format.affine.width == 4) return expand_with<GridExpander<4>>(format, blocks, count, to, ahead);
  expand_with<NarrowExpander>(format, blocks, count, to, ahead);
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(expand_any);

void expand_blocks(const BlockFormat& format, const std::byte* blocks, int64_t count, std::byte* expanded,
                   Prefetcher ahead) {
  HWY_DYNAMIC_DISPATCH(expand_any)(format, blocks, count, expanded, ahead);
}

}  // namespace wayra::cpu
#endif
