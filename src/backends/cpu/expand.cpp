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
    _Pragma("GCC unroll 1") for (int64_t half = 0; half < 2; ++half) {
      _Pragma("GCC unroll 1") for (int run = 0; run < kForm.block / kRun; ++run) {
        expand_run(block + 2 * kRows + half * kHalfBytes, run, to + kFields.sub_scales * kRows + half * kLanes,
                   to + kFields.codes * kRows + half * kHalfBytes);
      }
    }
    return to + kFields.end * kRows;
  }

 private:
  static constexpr Affine kForm = panel_form({.codebook = Codebook::Iq1, .width = kWidth});
  static constexpr PanelFields kFields{kForm};

  HWY_INLINE void expand_run(const std::byte* words, int run, std::byte* sub_scales, std::byte* lines) const {
    Words signs = layout_.codes > 0 ? load_word(words, run) : hn::Zero(kU32);
    const int last_sub = 32 * layout_.subs + 4 * ((run + 1) * layout_.run_subs - 1);
    const Words second = layout_.run_subs > 0 ? field(words, last_sub, 4) : masked(signs, 15);
    const Words first = layout_.subs_in_signs > 0 ? masked(signs, 15)
                        : layout_.run_subs > 1    ? field(words, last_sub - 4, 4)
                                                  : second;
    store_sub_scale(first, sub_scales + kRows * 2 * run);
    store_sub_scale(second, sub_scales + kRows * (2 * run + 1));
    if (layout_.subs_in_signs > 0) signs = complete_signs(signs);
    const Words shared =
        shares_ ? hn::ShiftLeftSame(hn::ShiftRightSame(first, sub_bits_), layout_.code_bits) : hn::Zero(kU32);
    const auto entry = [&](int index) HWY_ATTR {
      const int place = 32 * layout_.codes + (run * (kRun / kWidth) + index) * layout_.code_bits;
      const Words code = hn::Or(field(words, place, layout_.code_bits), shared);
      return hn::BitCast(kU32, hn::GatherIndex(kI32, grid_.entries.data(), hn::BitCast(kI32, code)));
    };
    WAYRA_UNROLL for (int octet = 0; octet < 4; ++octet) {
      const Words line = kWidth == 8 ? entry(octet) : hn::Or(entry(2 * octet), hn::ShiftLeft<4>(entry(2 * octet + 1)));
      store_line(hn::Or(line, masked(hn::ShiftLeftSame(signs, 3 - octet), 0x88888888)), lines, 4 * run + octet);
    }
  }

  HWY_INLINE void store_sub_scale(Words nibble, std::byte* to) const {
    const hn::Rebind<uint8_t, decltype(kU32)> narrow;
    const Words odd = hn::Or(hn::ShiftLeft<1>(masked(nibble, (1U << sub_bits_) - 1)), hn::Set(kU32, 1));
    hn::StoreU(hn::TruncateTo(narrow, odd), narrow, reinterpret_cast<uint8_t*>(to));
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
