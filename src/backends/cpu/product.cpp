#include "backends/cpu/product.h"

#include "backends/cpu/compact.h"
#include "backends/cpu/targets.h"
#include "base/error.h"
#include "quant/formats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/affine_blocks-inl.h"
#include "backends/cpu/float_blocks-inl.h"
#include "backends/cpu/word_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

// A piece of a panel, unpacked, stays in a 32 KiB first-level cache while the tokens stream past it.
constexpr size_t kPieceBytes = 20 << 10;

// Tokens are cut into whole tiles, then a pair and a single one as needed.
constexpr int tile_width(int64_t token, int64_t tokens) {
  return token < tokens / kTileTokens * kTileTokens ? kTileTokens : token < tokens / 2 * 2 ? 2 : 1;
}

// `Blocks` is AffineBlocks, FloatBlocks or WordBlocks. Rows are cut into pieces. Inputs lie in the order of their use:
// [piece][tile][block][token].
template <class Blocks>
struct PanelProduct {
  using Input = typename Blocks::Input;
  using Packed = typename Blocks::Packed;
  using Unpacked = typename Blocks::Unpacked;
  static constexpr int64_t kBlock = Blocks::kBlock;
  static constexpr int64_t kPieceBlocks = std::bit_floor(kPieceBytes / sizeof(Unpacked));

  static void prepare(const float* x, int token, const ProductShape& shape, std::byte* inputs) {
    const int64_t blocks = ceil_div(shape.length, kBlock);
    const int tile_tokens = tile_width(token, shape.tokens);
    const int within = token % tile_tokens;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = block / kPieceBlocks * kPieceBlocks;
      const int64_t tile = first * shape.tokens + (token - within) * std::min(kPieceBlocks, blocks - first);
      const float* values = x + block * kBlock;
      float padded[kBlock];
      if (const int64_t left = shape.length - block * kBlock; left < kBlock) {
        std::fill(std::copy_n(values, left, padded), padded + kBlock, 0.0F);
        values = padded;
      }
      Blocks::prepare(values, reinterpret_cast<Input*>(inputs)[tile + (block - first) * tile_tokens + within]);
    }
  }

  struct PackedList {
    BlockList list;

    const Packed& operator[](int64_t index) const { return *reinterpret_cast<const Packed*>(list[index]); }
  };

  template <int kTokens, class List>
  static HWY_NOINLINE void multiply_tile(const List blocks, int64_t count, const Input* inputs, bool first_piece,
                                         float* sums, Prefetcher& prefetcher) {
    Prefetcher ahead = prefetcher;  // a copy stays in registers
    Floats tile[kTokens][2];
    WAYRA_UNROLL for (int64_t token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int64_t half = 0; half < 2; ++half) {
        tile[token][half] = first_piece ? hn::Zero(kF32) : hn::Load(kF32, sums + token * kStripRows + half * kLanes);
      }
    }
    for (int64_t block = 0; block < count; ++block) {
      Blocks::multiply(blocks[block], inputs + block * kTokens, tile, ahead);
    }
    WAYRA_UNROLL for (int64_t token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int64_t half = 0; half < 2; ++half) {
        hn::Store(tile[token][half], kF32, sums + token * kStripRows + half * kLanes);
      }
    }
    prefetcher = ahead;
  }

  static int64_t steps(int64_t blocks, int64_t tokens) {
    return (tokens / kTileTokens + ceil_div<int64_t>(tokens % kTileTokens, 2)) * blocks * Blocks::kSteps;
  }

  static void multiply_piece(const PackedList& piece, int64_t count, const Input* inputs, int64_t tokens,
                             bool first_piece, float* sums, Prefetcher ahead) {
    Unpacked unpacked[kPieceBlocks];
    // A few tiles each unpack the weights in their registers; more share one unpacked copy.
    const bool copied = tokens / kTileTokens >= Blocks::kTilesForCopy;
    for (int64_t block = 0; copied && block < count; ++block) Blocks::unpack(piece[block], unpacked[block]);
    const auto narrow_source = [&] {
      if constexpr (Blocks::kTilesForCopy == 0) {
        return &unpacked[0];
      } else {
        return piece;
      }
    }();
    for (int64_t token = 0; token < tokens;) {
      const int width = tile_width(token, tokens);
      const Input* x = inputs + token * count;
      float* y = sums + token * kStripRows;
      if (width == 1) {
        multiply_tile<1>(narrow_source, count, x, first_piece, y, ahead);
      } else if (width == 2) {
        multiply_tile<2>(narrow_source, count, x, first_piece, y, ahead);
      } else if (copied) {
        multiply_tile<kTileTokens>(unpacked, count, x, first_piece, y, ahead);
      } else {
        multiply_tile<kTileTokens>(narrow_source, count, x, first_piece, y, ahead);
      }
      token += width;
    }
  }

  // A lone tile takes whole rows. Otherwise the first tile reads a piece at once, so all of it is fetched before that.
  static void multiply_few(const BlockList& panels, int64_t count, const Input* inputs, int64_t blocks, int64_t tokens,
                           float* sums) {
    const bool lone = Blocks::kTilesForCopy > 1 && tile_width(0, tokens) == tokens;
    const int64_t piece_blocks = lone ? blocks : kPieceBlocks;
    for (int64_t panel = 0; panel < count; ++panel) {
      for (int64_t first = 0; first < blocks; first += piece_blocks) {
        const int64_t length = std::min(piece_blocks, blocks - first);
        const BlockList piece = panels.from(panel * blocks + first);
        multiply_piece({piece}, length, inputs + first * tokens, tokens, first == 0, sums + panel * kPanelRows,
                       piece.keep_ahead(length, lone ? 0 : kPieceBlocks, steps(length, tokens)));
      }
    }
  }

  static void multiply_many(const BlockList& panels, int64_t count, const Input* inputs, int64_t blocks, int64_t tokens,
                            float* sums) {
    for (int64_t first = 0; first < blocks; first += kPieceBlocks) {
      const int64_t length = std::min(kPieceBlocks, blocks - first);
      for (int64_t panel = 0; panel < count; ++panel) {
        const int64_t next = panel + 1 < count         ? (panel + 1) * blocks + first
                             : first + length < blocks ? first + length
                                                       : count * blocks;
        multiply_piece({panels.from(panel * blocks + first)}, length, inputs + first * tokens, tokens, first == 0,
                       sums + panel * kPanelRows, panels.from(next).fetch(kPieceBlocks, steps(length, tokens)));
      }
    }
  }

  static void multiply(const BlockList& panels, int count, const std::byte* inputs, const ProductShape& shape,
                       float* sums) {
    (shape.tokens <= kFewTokens ? multiply_few : multiply_many)(panels, count, reinterpret_cast<const Input*>(inputs),
                                                                ceil_div(shape.length, kBlock), shape.tokens, sums);
  }

  static constexpr Product kProduct{kPanelRows, kBlock, sizeof(Packed), sizeof(Input), prepare, multiply};
};

template <class Element>
Product half_product([[maybe_unused]] Phase phase) {
#if HWY_ARCH_X86
  if (phase == Phase::prefill) return PanelProduct<WordBlocks<Element>>::kProduct;
#endif
  return PanelProduct<FloatBlocks<Element>>::kProduct;
}

}  // namespace

Product select_product(Type type, Phase phase) {
  if (type == Type::F32) return PanelProduct<FloatBlocks<float>>::kProduct;
  if (type == Type::F16) return half_product<hwy::float16_t>(phase);
  if (type == Type::BF16) return half_product<hwy::bfloat16_t>(phase);
  Product product{};
  require(is_quantized(type), "a weight cannot be {}", type);
  visit_format(
      type, [&]<class Format>(Format) { product = PanelProduct<AffineBlocks<panel_form(Format::kAffine)>>::kProduct; });
  return product;
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(select_product);

Product expanded_product(Type type, Phase phase) { return HWY_DYNAMIC_DISPATCH(select_product)(type, phase); }

Product product_for(Type type, Phase phase) {
  return is_quantized(type) && is_compact(block_format(type).affine) ? compact_product(type)
                                                                     : expanded_product(type, phase);
}

}  // namespace wayra::cpu
#endif
