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

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

// A piece of a panel, unpacked, stays in a 32 KiB first-level cache while the tokens stream past it.
constexpr size_t kPieceBytes = 20 << 10;

// Up to this many tokens the weights' way from memory is the limit, so they are read in order.
constexpr int kFewTokens = 16;

// Tokens are cut into whole tiles, then a pair and a single one as needed.
constexpr int tile_width(int64_t token, int64_t tokens) {
  return token < tokens / kTileTokens * kTileTokens ? kTileTokens : token < tokens / 2 * 2 ? 2 : 1;
}

// `Blocks` is AffineBlocks or FloatBlocks. Rows are cut into pieces. Inputs lie in the order of their use:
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

  template <int kTokens, class Block>
  static HWY_NOINLINE void multiply_tile(const Block* blocks, int64_t count, const Input* inputs, bool first_piece,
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

  static void multiply_piece(const Packed* piece, int64_t count, const Input* inputs, int64_t tokens, bool first_piece,
                             float* sums, Prefetcher ahead) {
    Unpacked unpacked[kPieceBlocks];
    // A few tiles each unpack the weights in their registers; more share one unpacked copy.
    const bool copied = tokens / kTileTokens >= Blocks::kTilesForCopy;
    for (int64_t block = 0; copied && block < count; ++block) Blocks::unpack(piece[block], unpacked[block]);
    for (int64_t token = 0; token < tokens;) {
      const int width = tile_width(token, tokens);
      const Input* x = inputs + token * count;
      float* y = sums + token * kStripRows;
      if (width == 1) {
        multiply_tile<1>(piece, count, x, first_piece, y, ahead);
      } else if (width == 2) {
        multiply_tile<2>(piece, count, x, first_piece, y, ahead);
      } else if (copied) {
        multiply_tile<kTileTokens>(unpacked, count, x, first_piece, y, ahead);
      } else {
        multiply_tile<kTileTokens>(piece, count, x, first_piece, y, ahead);
      }
      token += width;
    }
  }

  // With many tokens, all panels use one piece of the inputs while it is in the second-level cache.
  static void multiply(const std::byte* panels, int count, const std::byte* inputs, const ProductShape& shape,
                       float* sums, ReadAhead& in_order) {
    const int64_t blocks = ceil_div(shape.length, kBlock);
    const int64_t together = shape.tokens <= kFewTokens ? 1 : count;
    for (int64_t top = 0; top < count; top += together) {
      for (int64_t first = 0; first < blocks; first += kPieceBlocks) {
        const int64_t length = std::min(kPieceBlocks, blocks - first);
        for (int64_t panel = top; panel < top + together; ++panel) {
          const Packed* piece = reinterpret_cast<const Packed*>(panels) + panel * blocks + first;
          const Packed* next = panel + 1 < top + together ? piece + blocks
                               : first + length < blocks  ? piece - (together - 1) * blocks + length
                                                          : piece + length;
          const size_t bytes = length * sizeof(Packed);
          const Prefetcher ahead = shape.tokens <= kFewTokens ? in_order.advance(bytes, steps(length, shape.tokens))
                                                              : Prefetcher(next, bytes, steps(length, shape.tokens));
          multiply_piece(piece, length, reinterpret_cast<const Input*>(inputs) + first * shape.tokens, shape.tokens,
                         first == 0, sums + panel * kPanelRows, ahead);
        }
      }
    }
  }

  static constexpr Product kProduct{kPanelRows, kBlock, sizeof(Packed), sizeof(Input), prepare, multiply};
};

}  // namespace

Product select_product(Type type) {
  if (type == Type::F32) return PanelProduct<FloatBlocks<float>>::kProduct;
  if (type == Type::F16) return PanelProduct<FloatBlocks<hwy::float16_t>>::kProduct;
  if (type == Type::BF16) return PanelProduct<FloatBlocks<hwy::bfloat16_t>>::kProduct;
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

Product expanded_product(Type type) { return HWY_DYNAMIC_DISPATCH(select_product)(type); }

Product product_for(Type type) {
  return is_quantized(type) && is_compact(block_format(type).affine) ? compact_product(type) : expanded_product(type);
}

}  // namespace wayra::cpu
#endif
