#include "quant/search.h"

#include <algorithm>
#include <cmath>

#include "base/small_float.h"

// Every loop over groups does the same exactly rounded arithmetic in each lane, so it vectorizes as it stands and gives
// the same bits at any vector width.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define WAYRA_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default"), gnu::flatten]]
#else
#define WAYRA_WIDEST_VECTORS
#endif

namespace wayra {
namespace {

constexpr int kGroups = EncodedTile::kGroups;
using Lanes = EncodedTile::PerGroup<float>;

// The values that a group's codes stand for: step * level + base, where level = code - zero.
struct Grids {
  Lanes step, base;
};

// Sums over a group, once each weight has its nearest level. `miss` is the weight less that level's value; sums of the
// weights themselves would cancel away the error of an 8-bit grid.
struct Sums {
  Lanes level, level_level, miss, miss_level, miss_miss;
};

float reciprocal(float value) { return std::abs(value) > 1e-30f ? 1 / value : 0; }

// A NaN gives `lowest`.
float nearest(float value, float lowest, float highest) {
  constexpr float kRounder = 0x1.8p23f;  // a sum with it has no bits left for a fraction
  const float above = value > lowest ? value : lowest;
  return (above < highest ? above : highest) + kRounder - kRounder;
}

// Keeps, for each group, the two numbers that gave the least error so far.
struct Best {
  Lanes first, second, error;

  void offer(const Lanes& new_first, const Lanes& new_second, const Lanes& new_error) {
    for (int g = 0; g < kGroups; ++g) {
      const bool better = new_error[g] < error[g];
      first[g] = better ? new_first[g] : first[g];
      second[g] = better ? new_second[g] : second[g];
      error[g] = better ? new_error[g] : error[g];
    }
  }
};

// A tile's weights, transposed so that a row holds one weight of each group.
class Tile {
 public:
  Tile(const Affine& affine, std::span<const float> values)
      : affine_(affine),
        // Other programs' 8-bit kernels negate levels, and have never been given -128.
        lowest_(static_cast<float>(-std::min(affine.zero, 127))),
        highest_(static_cast<float>((1 << affine.bits) - 1 - affine.zero)) {
    for (int g = 0; g < static_cast<int>(values.size()) / affine.group; ++g) {
      for (int i = 0; i < affine.group; ++i) weights_[i][g] = values[g * affine.group + i];
    }
    // Sub-offsets have no sign, so the grids of a two-level block all start at or below zero.
    low_ = affine.two_level() ? Lanes{} : weights_[0];
    high_ = weights_[0];
    for (int i = 0; i < affine.group; ++i) {
      for (int g = 0; g < kGroups; ++g) {
        low_[g] = std::min(low_[g], weights_[i][g]);
        high_[g] = std::max(high_[g], weights_[i][g]);
      }
    }
    if (!affine.has_offset) emphasize_peaks();
  }

  // Grids that stop short of each group's extreme weights by so many steps, or pass them if that is negative.
  Grids spanning(float low_clip, float high_clip) const {
    Grids grids{};
    if (affine_.has_offset) {
      for (int g = 0; g < kGroups; ++g) {
        grids.step[g] = (high_[g] - low_[g]) / (highest_ + low_clip + high_clip);
        grids.base[g] = low_[g] + low_clip * grids.step[g];
      }
    } else {
      // There are more levels below zero than above it, so the step's sign puts the largest weight there.
      for (int g = 0; g < kGroups; ++g) {
        grids.step[g] = (high_[g] > -low_[g] ? high_[g] : low_[g]) / (lowest_ - low_clip);
      }
    }
    return grids;
  }

  Lanes error(const Grids& grids) const {
    return affine_.has_offset ? measure<true>(grids).miss_miss : measure<false>(grids).miss_miss;
  }

  // Moves each grid to the least-squares fit for the levels that it gives, and returns the error of that fit.
  Lanes refit(Grids& grids) const { return affine_.has_offset ? refit_step_and_base(grids) : refit_step(grids); }

  void write_codes(const Grids& grids, uint8_t* codes) const {
    const int size = affine_.group;
    const int zero = affine_.zero;
    for (int g = 0; g < kGroups; ++g) {
      const float inverse = reciprocal(grids.step[g]);
      std::array<uint8_t, EncodedTile::kMaxGroup> column;
      for (int i = 0; i < EncodedTile::kMaxGroup; ++i) {
        const float level = nearest((weights_[i][g] - grids.base[g]) * inverse, lowest_, highest_);
        column[i] = static_cast<uint8_t>(static_cast<int>(level) + zero);
      }
      std::copy_n(column.data(), size, &codes[static_cast<ptrdiff_t>(g) * size]);
    }
  }

 private:
  // A group's largest weights tend to meet large activations. Without an offset, the least plain error gives them up:
  // on GPT-2's output layer in Q6_K that costs a third more KL divergence. With an offset, emphasis gains nothing.
  void emphasize_peaks() {
    const float emphasis = affine_.bits < 8 ? 6 : 0;
    Lanes inverse_peak;
    for (int g = 0; g < kGroups; ++g) inverse_peak[g] = reciprocal(std::max(high_[g], -low_[g]));
    for (int i = 0; i < affine_.group; ++i) {
      for (int g = 0; g < kGroups; ++g) {
        const float share = weights_[i][g] * inverse_peak[g];
        importance_[i][g] = 1 + emphasis * share * share;
      }
    }
  }

  // Inlined into each caller, which then computes only the sums that it uses.
  template <bool kHasOffset>
  Sums measure(const Grids& grids) const {
    Lanes inverse;
    for (int g = 0; g < kGroups; ++g) inverse[g] = reciprocal(grids.step[g]);
    Sums sums{};
    for (int i = 0; i < affine_.group; ++i) {
      for (int g = 0; g < kGroups; ++g) {
        const float shifted = kHasOffset ? weights_[i][g] - grids.base[g] : weights_[i][g];
        const float importance = kHasOffset ? 1 : importance_[i][g];
        const float level = nearest(shifted * inverse[g], lowest_, highest_);
        const float miss = shifted - level * grids.step[g];
        sums.level[g] += importance * level;
        sums.level_level[g] += importance * level * level;
        sums.miss[g] += importance * miss;
        sums.miss_level[g] += importance * level * miss;
        sums.miss_miss[g] += importance * miss * miss;
      }
    }
    return sums;
  }

  Lanes refit_step(Grids& grids) const {
    const Sums sums = measure<false>(grids);
    Lanes error;
    for (int g = 0; g < kGroups; ++g) {
      const float stretch = sums.miss_level[g] * reciprocal(sums.level_level[g]);
      error[g] = sums.miss_miss[g] - stretch * sums.miss_level[g];
      grids.step[g] += stretch;
    }
    return error;
  }

  Lanes refit_step_and_base(Grids& grids) const {
    const Sums sums = measure<true>(grids);
    const auto count = static_cast<float>(affine_.group);
    const float highest_base = affine_.two_level() ? 0 : INFINITY;
    Lanes error;
    for (int g = 0; g < kGroups; ++g) {
      const float mean_level = sums.level[g] / count;
      const float spread = sums.level_level[g] - mean_level * sums.level[g];
      const float slope = (sums.miss_level[g] - mean_level * sums.miss[g]) * reciprocal(spread);
      const float shift = std::min(sums.miss[g] / count - slope * mean_level, highest_base - grids.base[g]);
      // The best step for that base, which is `slope` again unless the base met its bound.
      const float pull = sums.miss_level[g] - shift * sums.level[g];
      const float stretch = pull * reciprocal(sums.level_level[g]);
      error[g] = sums.miss_miss[g] - shift * (2 * sums.miss[g] - shift * count) - stretch * pull;
      grids.step[g] += stretch;
      grids.base[g] += shift;
    }
    return error;
  }

  alignas(64) std::array<Lanes, EncodedTile::kMaxGroup> weights_{};
  std::array<Lanes, EncodedTile::kMaxGroup> importance_;  // of each weight's error, in formats with no offset
  Lanes low_, high_;
  Affine affine_;
  float lowest_, highest_;  // levels
};

// Where searches start, in steps. A grid with an offset takes each of `kEndClips` at each end.
constexpr std::array kEndClips{-0.7f, -0.2f, 0.35f};
constexpr float kFirstClip = 0.6f;
constexpr float kClipSpacing = 0.4f;

int count_starts(const Affine& affine) {
  if (affine.has_offset) return static_cast<int>(kEndClips.size() * kEndClips.size());
  // Finer grids lose less by passing the weights, so they are tried further out; at 8 bits there is little to gain.
  return affine.bits < 8 ? 2 * affine.bits - 1 : 1;
}

// The error is jagged in the step, so a descent from one start stops at once; this one has many. They are about as far
// apart as the dips are wide, and more of them gain only a few percent on real weights.
Grids fit_grids(const Tile& tile, const Affine& affine) {
  Grids plain = tile.spanning(0, 0);
  const Lanes plain_error = tile.refit(plain);
  Best best{plain.step, plain.base, plain_error};
  for (int start = 0; start < count_starts(affine); ++start) {
    Grids grids = affine.has_offset
                      ? tile.spanning(kEndClips[start / kEndClips.size()], kEndClips[start % kEndClips.size()])
                      : tile.spanning(kFirstClip - kClipSpacing * static_cast<float>(start), 0);
    const Lanes error = tile.refit(grids);
    best.offer(grids.step, grids.base, error);
  }
  return {best.first, best.second};
}

// Grids as blocks store them.
struct Factors {
  Lanes scale, offset, sub_scale, sub_offset;

  Grids grids() const {
    Grids product;
    for (int g = 0; g < kGroups; ++g) {
      product.step[g] = scale[g] * sub_scale[g];
      product.base[g] = offset[g] * sub_offset[g];
    }
    return product;
  }
};

Factors factor_one_level(const Grids& grids) {
  Factors factors;
  for (int g = 0; g < kGroups; ++g) {
    factors.scale[g] = from_f16(to_f16(grids.step[g]));
    factors.offset[g] = from_f16(to_f16(grids.base[g]));
    factors.sub_scale[g] = factors.sub_offset[g] = 1;
  }
  return factors;
}

// For each group, the f16 of which the largest value in its block is `multiple` times.
Lanes block_units(const Lanes& values, int groups_in_block, float multiple) {
  Lanes units;
  for (int first = 0; first < kGroups; first += groups_in_block) {
    const auto by_magnitude = [](float a, float b) { return std::abs(a) < std::abs(b); };
    const float exact = *std::max_element(&values[first], &values[first] + groups_in_block, by_magnitude) / multiple;
    uint16_t bits = to_f16(exact);
    // Subnormals are coarse, and one that is too small would clip the block.
    if (std::abs(from_f16(bits)) < 0.995f * std::abs(exact)) ++bits;
    std::fill_n(&units[first], groups_in_block, from_f16(bits));
  }
  return units;
}

// Rounding moves a grid off its optimum, so the integers next to the nearest ones are tried too.
Factors factor_two_levels(const Tile& tile, const Grids& grids, const Affine& affine, const SubRange& range) {
  const auto lowest = static_cast<float>(range.lowest);
  const auto highest = static_cast<float>(range.highest);
  const int groups_in_block = affine.block / affine.group;
  Factors factors{block_units(grids.step, groups_in_block, -lowest > highest ? lowest : highest),
                  block_units(grids.base, groups_in_block, highest)};
  const float middle_level = static_cast<float>((1 << affine.bits) - 1) / 2;
  constexpr std::array kMoves{0.0f, -1.0f, 1.0f};
  Best best;
  for (size_t trial = 0; trial < kMoves.size() * (affine.has_offset ? kMoves.size() : 1); ++trial) {
    const float scale_move = kMoves[trial % kMoves.size()];
    const float offset_move = kMoves[trial / kMoves.size()];
    for (int g = 0; g < kGroups; ++g) {
      factors.sub_scale[g] = nearest(grids.step[g] * reciprocal(factors.scale[g]) + scale_move, lowest, highest);
      // The base that keeps the middle of the grid where it was.
      const float base = grids.base[g] + middle_level * (grids.step[g] - factors.scale[g] * factors.sub_scale[g]);
      factors.sub_offset[g] = nearest(base * reciprocal(factors.offset[g]) + offset_move, 0, highest);
    }
    const Lanes error = tile.error(factors.grids());
    if (trial == 0) best = {factors.sub_scale, factors.sub_offset, error};
    best.offer(factors.sub_scale, factors.sub_offset, error);
  }
  return {factors.scale, factors.offset, best.first, best.second};
}

}  // namespace

WAYRA_WIDEST_VECTORS EncodedTile search_tile(const Affine& affine, const SubRange& sub_range,
                                             std::span<const float> values) {
  const Tile tile(affine, values);
  const Grids grids = fit_grids(tile, affine);
  const Factors factors =
      affine.two_level() ? factor_two_levels(tile, grids, affine, sub_range) : factor_one_level(grids);
  EncodedTile encoded;
  for (int g = 0; g < kGroups; ++g) {
    encoded.scales[g] = to_f16(factors.scale[g]);
    encoded.offsets[g] = to_f16(factors.offset[g]);
    encoded.sub_scales[g] = static_cast<int8_t>(factors.sub_scale[g]);
    encoded.sub_offsets[g] = static_cast<int8_t>(factors.sub_offset[g]);
  }
  tile.write_codes(factors.grids(), encoded.codes.data());
  return encoded;
}

}  // namespace wayra
