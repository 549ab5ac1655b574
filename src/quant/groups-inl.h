// The error of a grid of levels on groups of weights, and the grid that fits them best. See search.cpp.
#if defined(WAYRA_QUANT_GROUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_QUANT_GROUPS_INL_H
#undef WAYRA_QUANT_GROUPS_INL_H
#else
#define WAYRA_QUANT_GROUPS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "quant/search.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> kF32;
constexpr hn::RebindToSigned<decltype(kF32)> kI32;
using Floats = hn::Vec<decltype(kF32)>;
using Ints = hn::Vec<decltype(kI32)>;
constexpr int kLanes = hn::MaxLanes(kF32);

HWY_INLINE Floats all(float value) { return hn::Set(kF32, value); }

HWY_INLINE Floats reciprocal(Floats value) { return hn::IfThenElseZero(hn::Abs(value) > all(1e-30F), all(1) / value); }

// A sum with this has no bits left for a fraction, and has the nearest integer in its lowest ones.
constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Floats nearest(Floats value, Floats lowest, Floats highest) {
  return hn::Round(hn::Min(hn::Max(value, lowest), highest));
}

// Four values for each 128-bit block of a vector, from places `stride` apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* values, ptrdiff_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, values);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, values + hn::MaxLanes(half) / 4 * stride, stride),
                       load_blocks(half, values, stride));
  }
}

enum class Levels : uint8_t { centered, offset, table };

// Finds the level nearest to a weight that is given in steps.
template <Levels kLevels>
struct Rounder {
  Floats lowest, highest;
  Ints zero;

  Rounder() = default;
  HWY_INLINE explicit Rounder(const Affine& affine)
      // Other programs' 8-bit kernels negate levels, and have never been given -128.
      : lowest(all(kLevels == Levels::table ? kIq4Values.front() : -std::min(affine.zero, 127))),
        highest(all(kLevels == Levels::table ? kIq4Values.back() : (1 << affine.bits) - 1 - affine.zero)),
        zero(hn::Set(kI32, affine.zero)) {}

  // In a table, it may be the second nearest of two that are all but equally near.
  HWY_INLINE Floats level(Floats steps) const {
    if constexpr (kLevels == Levels::table) return entry(hn::BitCast(kI32, place(steps) + all(kRounder)));
    return nearest(steps, lowest, highest);
  }

  HWY_INLINE Ints code(Floats steps) const {
    if constexpr (kLevels != Levels::table) return hn::ConvertTo(kI32, level(steps)) + zero;
    const Ints below = hn::ConvertTo(kI32, hn::Min(place(steps), all(14)));
    const Ints above = below + hn::Set(kI32, 1);
    return hn::IfThenElse(hn::RebindMask(kI32, steps + steps > entry(below) + entry(above)), above, below);
  }

 private:
  // A curve through the table, fitted to the points midway between its entries.
  HWY_INLINE Floats place(Floats steps) const {
    const Floats inside = hn::Min(hn::Max(steps, lowest), highest);
    return all(7.894F) + inside * (all(0.0901F) - all(0.0002357F) * hn::Abs(inside) - all(7.592e-06F) * inside);
  }

  // By the lowest byte of `index`.
  static HWY_INLINE Floats entry(Ints index) {
    const auto table = hn::LoadDup128(hn::Repartition<int8_t, decltype(kI32)>(), kIq4Values.data());
    return hn::ConvertTo(kF32, hn::ShiftRight<24>(hn::TableLookupBytes(table, hn::ShiftLeft<24>(index))));
  }
};

// The values that a group's codes stand for: step * level + base.
struct Grid {
  Floats step, base;
};

// A group in each lane. Errors leave out the weighted squares of the weights, which no grid changes.
template <Levels kLevels>
class Groups {
 public:
  HWY_INLINE void load(const Affine& affine, const float* values, const float* importance) {
    size_ = affine.group;
    rounder_ = Rounder<kLevels>(affine);
    // Sub-offsets have no sign, so the grids of a two-level block all start at or below zero.
    highest_base_ = affine.two_level() ? 0 : INFINITY;
    transpose(values, weights_);
    low_ = hn::Min(weights_[0], all(highest_base_));
    high_ = weights_[0];
    Ints peak = hn::Zero(kI32);  // as integers, NaN is above all other magnitudes
    for (int i = 0; i < size_; ++i) {
      low_ = hn::Min(low_, weights_[i]);
      high_ = hn::Max(high_, weights_[i]);
      peak = hn::Max(peak, hn::BitCast(kI32, hn::Abs(weights_[i])));
    }
    peak_ = hn::BitCast(kF32, peak);
    weigh(importance, emphasis_for(affine, importance != nullptr));
  }

  HWY_INLINE Floats peak() const { return peak_; }

  // Grids that stop short of each group's extreme weights by so many steps, or pass them if that is negative.
  HWY_INLINE Grid spanning(float low_clip, float high_clip, bool mirrored = false) const {
    if constexpr (kLevels == Levels::offset) {
      const Floats step = (high_ - low_) / (rounder_.highest + all(low_clip + high_clip));
      return {step, low_ + all(low_clip) * step};
    }
    // Levels reach further below zero than above it, so the step's sign puts the largest weight there.
    const Floats end = mirrored ? rounder_.highest + all(low_clip) : rounder_.lowest - all(low_clip);
    return {hn::IfThenElse(high_ > hn::Neg(low_), high_, low_) / end, all(0)};
  }

  HWY_INLINE Floats error(const Grid& grid) const { return error(grid, measure(grid)); }

  // Moves each grid to the least-squares fit for the levels that it gives, and returns the error of that fit.
  HWY_INLINE Floats refit(Grid& grid) const {
    const Sums sums = measure(grid);
    Floats pull = sums.level_weight;
    if constexpr (kLevels == Levels::offset) {
      const Floats spread = total_ * sums.level_level - sums.level * sums.level;
      const Floats slope = hn::IfThenElseZero(spread > all(1e-5F) * total_ * sums.level_level,
                                              (total_ * sums.level_weight - sums.level * weight_total_) / spread);
      grid.base = hn::Min((weight_total_ - slope * sums.level) / total_, all(highest_base_));
      pull = pull - grid.base * sums.level;
    }
    // With an offset this is `slope` again, unless the base met its bound.
    grid.step = pull * reciprocal(sums.level_level);
    return error(grid, sums);
  }

 private:
  // Over a group, times the importance, once each weight has its nearest level.
  struct Sums {
    Floats level, level_level, level_weight;
  };

  // A group's largest weights tend to meet large activations. Without an offset, the least plain error gives them up:
  // on GPT-2's output layer in Q6_K that costs a third more KL divergence. With an offset, emphasis gains nothing,
  // and an importance matrix knows better.
  static float emphasis_for(const Affine& affine, bool weighted) {
    return affine.has_offset || affine.bits == 8 || weighted ? 0 : 6;
  }

  HWY_INLINE void transpose(const float* values, Floats* to) const {
    const ptrdiff_t size = size_;
    for (int i = 0; i < size; i += 4) {
      const auto of_group = [&](int group) HWY_ATTR { return load_blocks(kF32, values + group * size + i, 4 * size); };
      const Floats low[2] = {hn::InterleaveLower(kF32, of_group(0), of_group(2)),
                             hn::InterleaveLower(kF32, of_group(1), of_group(3))};
      const Floats high[2] = {hn::InterleaveUpper(kF32, of_group(0), of_group(2)),
                              hn::InterleaveUpper(kF32, of_group(1), of_group(3))};
      to[i] = hn::InterleaveLower(kF32, low[0], low[1]);
      to[i + 1] = hn::InterleaveUpper(kF32, low[0], low[1]);
      to[i + 2] = hn::InterleaveLower(kF32, high[0], high[1]);
      to[i + 3] = hn::InterleaveUpper(kF32, high[0], high[1]);
    }
  }

  HWY_INLINE void weigh(const float* importance, float emphasis) {
    Floats most = all(0);
    if (importance != nullptr) {
      transpose(importance, importance_);
      for (int i = 0; i < size_; ++i) most = hn::Max(most, importance_[i]);
    }
    const Floats inverse_most = reciprocal(most);
    const Floats inverse_peak = reciprocal(peak_);
    total_ = weight_total_ = all(0);
    for (int i = 0; i < size_; ++i) {
      const Floats share = weights_[i] * inverse_peak;
      Floats own = all(1) + all(emphasis) * share * share;
      // An input that was never seen to be active may yet be.
      if (importance != nullptr) own = own * (importance_[i] * inverse_most + all(1e-5F));
      importance_[i] = own;
      total_ = total_ + own;
      weight_total_ = weight_total_ + own * weights_[i];
    }
  }

  HWY_INLINE Sums measure(const Grid& grid) const {
    const Floats inverse = reciprocal(grid.step);
    Sums sums{all(0), all(0), all(0)};
    for (int i = 0; i < size_; ++i) {
      const Floats level =
          rounder_.level((kLevels == Levels::offset ? weights_[i] - grid.base : weights_[i]) * inverse);
      const Floats weighed = importance_[i] * level;
      if constexpr (kLevels == Levels::offset) sums.level = sums.level + weighed;
      sums.level_level = sums.level_level + weighed * level;
      sums.level_weight = sums.level_weight + weighed * weights_[i];
    }
    return sums;
  }

  HWY_INLINE Floats error(const Grid& grid, const Sums& sums) const {
    const Floats centered = grid.step * (grid.step * sums.level_level - all(2) * sums.level_weight);
    if constexpr (kLevels != Levels::offset) return centered;
    return centered + grid.base * (grid.base * total_ + all(2) * (grid.step * sums.level - weight_total_));
  }

  Floats weights_[EncodedTile::kMaxGroup];
  Floats importance_[EncodedTile::kMaxGroup];  // of each weight's error
  Floats low_, high_, peak_;
  Floats total_, weight_total_;  // of the importance, and of the weights times it
  Rounder<kLevels> rounder_;
  int size_;
  float highest_base_;
};

}  // namespace wayra::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
