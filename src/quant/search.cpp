// A lane works on one group, in exactly rounded arithmetic with no fused operations, so every instruction set gives the
// same bits.

#include "quant/search.h"

#include <algorithm>
#include <cmath>

#include "base/simd_targets.h"
#include "base/small_float.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/search.cpp"
#include <hwy/foreach_target.h>

#include "quant/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::HWY_NAMESPACE {
namespace {

constexpr int kGroups = EncodedTile::kGroups;
using PerGroup = EncodedTile::PerGroup<float>;

// Keeps, for each group, the two numbers that gave the least error so far.
struct Best {
  Floats first, second, error;

  HWY_INLINE void offer(Floats new_first, Floats new_second, Floats new_error) {
    const auto better = new_error < error;
    first = hn::IfThenElse(better, new_first, first);
    second = hn::IfThenElse(better, new_second, second);
    error = hn::IfThenElse(better, new_error, error);
  }
};

// Where a search starts: how many steps a grid stops short of the group's extreme weights, or passes them if negative.
struct Starts {
  int count;
  float first, spacing;

  float operator[](int index) const { return first - spacing * static_cast<float>(index); }
};

// A grid with an offset takes each start at each end. An importance matrix can favour grids that clip more.
Starts starts_for(const Affine& affine, bool weighted) {
  if (affine.has_offset) return weighted ? Starts{5, 1, 0.5F} : Starts{3, 0.35F, 0.525F};
  if (affine.is_table()) return weighted ? Starts{7, 24, 8} : Starts{5, 16, 8};
  // Finer grids lose less by passing the weights, so they are tried further out; at 8 bits there is little to gain.
  if (affine.bits == 8) return {1, 0.6F, 0};
  if (weighted) return {3 * affine.bits + 1, 1.5F, 0.33F};
  return affine.two_level() ? Starts{2 * affine.bits - 1, 0.6F, 0.4F} : Starts{affine.bits - 1, 0.5F, 0.75F};
}

// The error is jagged in the step, so a descent from one start stops at once; this one has many. They are about as far
// apart as the dips are wide, and more of them gain only a few percent on real weights.
template <Levels kLevels>
HWY_INLINE Grid fit_grid(const Groups<kLevels>& groups, const Starts& starts) {
  Grid grid = groups.spanning(0, 0);
  const Floats plain_error = groups.refit(grid);
  Best best{grid.step, grid.base, plain_error};
  // A table is nearly symmetric, so the largest weight may go to either end.
  const int others = kLevels == Levels::offset ? starts.count : kLevels == Levels::table ? 2 : 1;
  for (int i = 0; i < starts.count * others; ++i) {
    grid = kLevels == Levels::offset ? groups.spanning(starts[i / others], starts[i % others])
                                     : groups.spanning(starts[i / others], 0, i % others == 1);
    const Floats error = groups.refit(grid);
    best.offer(grid.step, grid.base, error);
  }
  return {best.first, best.second};
}

// Replaces each group's value with the f16 of which the largest in its block is `multiple` times.
void find_block_units(PerGroup& values, int groups_in_block, float multiple) {
  for (int first = 0; first < kGroups; first += groups_in_block) {
    const auto by_magnitude = [](float a, float b) { return std::abs(a) < std::abs(b); };
    const float exact = *std::max_element(&values[first], &values[first] + groups_in_block, by_magnitude) / multiple;
    uint16_t bits = to_f16(exact);
    // Subnormals are coarse, and one that is too small would clip the block.
    if (std::abs(from_f16(bits)) < 0.995F * std::abs(exact)) ++bits;
    std::fill_n(&values[first], groups_in_block, from_f16(bits));
  }
}

// Rounding moves a grid off its optimum, so the integers next to the nearest ones are tried too. Returns the sub-scale
// and the sub-offset.
template <Levels kLevels>
HWY_INLINE Best choose_subs(const Groups<kLevels>& groups, const Grid& grid, const Grid& units, const Affine& affine,
                            const SubRange& range) {
  constexpr float kMoves[] = {0, -1, 1};
  const Floats lowest = all(range.lowest);
  const Floats highest = all(range.highest);
  const Floats middle_level = all(static_cast<float>((1 << affine.bits) - 1) / 2);
  Best best{all(0), all(0), all(INFINITY)};
  for (int trial = 0; trial < (kLevels == Levels::offset ? 9 : 3); ++trial) {
    const Floats sub_scale = nearest(grid.step * reciprocal(units.step) + all(kMoves[trial % 3]), lowest, highest);
    const Floats step = units.step * sub_scale;
    // The base that keeps the middle of the grid where it was.
    const Floats base = grid.base + middle_level * (grid.step - step);
    const Floats sub_offset = nearest(base * reciprocal(units.base) + all(kMoves[trial / 3]), all(0), highest);
    best.offer(sub_scale, sub_offset, groups.error({step, units.base * sub_offset}));
  }
  return best;
}

// Grids as blocks store them.
struct Factors {
  PerGroup scales, offsets, sub_scales, sub_offsets;
  PerGroup peaks;  // the largest magnitude among the weights, or NaN
};

template <Levels kLevels>
HWY_INLINE Factors find_factors(const Affine& affine, const SubRange& range, const float* values,
                                const float* importance) {
  Groups<kLevels> groups[kGroups / kLanes];
  Grid grids[kGroups / kLanes];
  Factors factors;
  for (int g = 0; g < kGroups; g += kLanes) {
    const ptrdiff_t first = ptrdiff_t{g} * affine.group;
    groups[g / kLanes].load(affine, values + first, importance == nullptr ? nullptr : importance + first);
    grids[g / kLanes] = fit_grid(groups[g / kLanes], starts_for(affine, importance != nullptr));
    hn::StoreU(grids[g / kLanes].step, kF32, &factors.scales[g]);
    hn::StoreU(grids[g / kLanes].base, kF32, &factors.offsets[g]);
    hn::StoreU(groups[g / kLanes].peak(), kF32, &factors.peaks[g]);
  }
  if (!affine.two_level()) {
    factors.sub_scales.fill(1);
    factors.sub_offsets.fill(1);
    return factors;
  }
  const int groups_in_block = affine.block / affine.group;
  find_block_units(factors.scales, groups_in_block,
                   static_cast<float>(-range.lowest > range.highest ? range.lowest : range.highest));
  find_block_units(factors.offsets, groups_in_block, static_cast<float>(range.highest));
  for (int g = 0; g < kGroups; g += kLanes) {
    const Grid units{hn::LoadU(kF32, &factors.scales[g]), hn::LoadU(kF32, &factors.offsets[g])};
    const Best subs = choose_subs(groups[g / kLanes], grids[g / kLanes], units, affine, range);
    hn::StoreU(subs.first, kF32, &factors.sub_scales[g]);
    hn::StoreU(subs.second, kF32, &factors.sub_offsets[g]);
  }
  return factors;
}

template <Levels kLevels>
HWY_NOINLINE void search(const Affine& affine, const SubRange& range, const float* values, const float* importance,
                         EncodedTile& encoded) {
  const Factors factors = find_factors<kLevels>(affine, range, values, importance);
  PerGroup inverses, bases;
  for (int g = 0; g < kGroups; ++g) {
    encoded.scales[g] = to_f16(factors.scales[g]);
    encoded.offsets[g] = to_f16(factors.offsets[g]);
    encoded.sub_scales[g] = static_cast<int8_t>(factors.sub_scales[g]);
    encoded.sub_offsets[g] = static_cast<int8_t>(factors.sub_offsets[g]);
    inverses[g] = from_f16(encoded.scales[g]) * factors.sub_scales[g];
    bases[g] = from_f16(encoded.offsets[g]) * factors.sub_offsets[g];
  }
  for (int g = 0; g < kGroups; g += kLanes) hn::StoreU(reciprocal(hn::LoadU(kF32, &inverses[g])), kF32, &inverses[g]);
  const Rounder<kLevels> rounder(affine);
  for (int g = 0; g < kGroups; ++g) {
    // No format reaches this, and the search's sums overflow not far above it.
    if (!(factors.peaks[g] < 1e12F)) encoded.scales[g - g % (affine.block / affine.group)] = to_f16(NAN);
    for (int i = g * affine.group; i < (g + 1) * affine.group; i += kLanes) {
      const hn::Rebind<uint8_t, decltype(kI32)> narrow;
      const Ints codes = rounder.code((hn::LoadU(kF32, values + i) - all(bases[g])) * all(inverses[g]));
      hn::StoreU(hn::DemoteTo(narrow, codes), narrow, &encoded.codes[i]);
    }
  }
}

}  // namespace

void search_any(const Affine& affine, const SubRange& range, const float* values, const float* importance,
                EncodedTile& encoded) {
  if (affine.has_offset) return search<Levels::offset>(affine, range, values, importance, encoded);
  if (affine.is_table()) return search<Levels::table>(affine, range, values, importance, encoded);
  search<Levels::centered>(affine, range, values, importance, encoded);
}

}  // namespace wayra::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra {

HWY_EXPORT(search_any);

void search_tile(const Affine& affine, const SubRange& sub_range, const float* values, const float* importance,
                 EncodedTile& encoded) {
  HWY_DYNAMIC_DISPATCH(search_any)(affine, sub_range, values, importance, encoded);
}

}  // namespace wayra
#endif
