#pragma once

// What a block of the matrix-vector kernel computes, and where things lie in its shared memory.

#include "backends/cuda/kernels/choice.cuh"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/matvec.h"

namespace wayra::cuda {

struct MatvecBase : KernelDefaults, MatvecPlan {
  // Its chunks are numbered tile by tile.
  struct Block {
    int projection, first_tile, tiles;
    int part, first_chunk, chunks;  // of each tile
    int warps;                      // for each projection

    // The warps' shares differ by one chunk at most, so that a multiprocessor's four schedulers end together.
    WAYRA_DEVICE int start_of(int warp) const { return small_quotient(warp * tiles * chunks, warps); }
    WAYRA_DEVICE int warp_of(int chunk) const { return small_quotient((chunk + 1) * warps - 1, tiles * chunks); }
  };

  // A block's matrix in a stack, and what its products count for.
  struct Expert {
    int index;
    float weight;
  };

  template <class T>
  static WAYRA_DEVICE T* shared_array(int start) {
    return reinterpret_cast<T*>(shared_memory() + start);
  }

  // Warps that share a tile each leave a sum, and no two have the same tile + warp.
  WAYRA_DEVICE int tile_sums(int tile_plus_warp, int token) const {
    return (tile_plus_warp * linear.tokens + token) * kTileRows;
  }

  WAYRA_DEVICE InputChunk& input_chunk(int chunk, int token) const {
    return shared_array<InputChunk>(inputs_start)[chunk * linear.tokens + token];
  }

  WAYRA_DEVICE int divide_by_tokens(int small) const { return small * token_reciprocal >> 16; }

  WAYRA_DEVICE Block find_block() const {
    const int part = blockIdx.x;
    const int group = blockIdx.y;
    Block block{.projection = (group >= shares[1].first_group) + (group >= shares[2].first_group), .part = part};
    const Share& share = shares[block.projection];
    const TiledMatrix& matrix = linear.projections[block.projection].matrix;
    block.first_tile = (group - share.first_group) * tiles;
    block.tiles = min(tiles, matrix.tiles() - block.first_tile);
    block.first_chunk = slots.count > 0 ? 0 : part * part_chunks;
    block.chunks = min(part_chunks, matrix.chunks() - block.first_chunk);
    block.warps = min(share.warps, block.tiles * block.chunks);
    return block;
  }

  WAYRA_DEVICE int slot() const { return blockIdx.z * parts + blockIdx.x; }

  // A barrier that warps may reach at different places in the code.
  static WAYRA_DEVICE void synchronize_warps() { asm volatile("barrier.sync 1;" ::: "memory"); }

  // For one warp. It calls synchronize_warps once the kernels that came before the router have ended.
  WAYRA_DEVICE void choose_expert(const Relay& relay, Expert& result) const {
    if (slots.router.logits == nullptr) {
      synchronize_warps();
      const int id =
          slots.ids != nullptr ? slots.ids[slot()] : slot() - small_quotient(slot(), slots.experts) * slots.experts;
      const float weight = value_or(slots.weights, slot(), 1);
      result = id >= 0 && id < slots.experts ? Expert{id, weight} : Expert{0, 0};
      return;
    }
    const int token = small_quotient(slot(), slots.router.used);
    const int rank = slot() - token * slots.router.used;
    Router router = slots.router;
    // Only a sum needs the weights, and so the later ranks.
    if (!slots.weighs) router.used = rank + 1;

    const Chosen chosen = choose(router, token, relay.logits_shift, [] { synchronize_warps(); });
    if (lane_index() == rank) result = {chosen.id, slots.weighs ? chosen.weight : 1};
  }
};

}  // namespace wayra::cuda
