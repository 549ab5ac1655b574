#pragma once

// The kernels that assign tokens to experts. A slot is a token's use of an expert; slots are numbered token by token.

#include <cstdint>

#include "backends/cuda/linear.h"

namespace wayra::cuda {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxSlots = kMaxExtent / 2;  // so that their rows, with padding, are within kMaxExtent

// step::Experts::Router after its product.
struct Router {
  static constexpr int kMaxExperts = 512;
  static constexpr int kMaxUsed = 32;

  const float* logits = nullptr;  // [token][experts]; null for no router
  int experts = 0, used = 0;
  bool among_all = false;
  float factor = 1;
  const float* factors = nullptr;
};

// Writes out a router's choice.
struct ExpertChoice {
  Router router;
  int tokens = 0;
  int32_t* ids = nullptr;  // of each slot, like the weights
  float* weights = nullptr;
};

Launch choose_experts(const Gpu& gpu, const ExpertChoice& choice);

// Gives each slot a row, such that a tile of rows has one expert. The order within an expert varies from run to run,
// but no row's result depends on its place.
struct SlotSorting {
  const int32_t* ids = nullptr;  // null to take the experts in turn
  int slots = 0, experts = 0, tile_tokens = 0;
  int32_t* rows = nullptr;  // of each slot; -1 if its id is no expert's
  ExpertTile* tiles = nullptr;

  WAYRA_PORTABLE int most_tiles() const {
    const int last_tiles = slots < experts ? slots : experts;  // each holds one slot at least
    return last_tiles + (slots - last_tiles) / tile_tokens;
  }
};

// First makes the choice, if it has tokens: for a few, that spares a kernel.
Launch sort_slots(const Gpu& gpu, const SlotSorting& sorting, const ExpertChoice& choice);

}  // namespace wayra::cuda
