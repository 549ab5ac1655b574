#pragma once

// The kernel that carries out step::RowChain for a few rows, in the least time from its input to its output.

#include "backends/cuda/linear.h"

namespace wayra::cuda {

struct RowChainArguments {
  static constexpr int kMaxRows = 128;
  static constexpr int kMaxWidth = 6144;
  static constexpr int kMaxSources = 1 + step::RowChain::kMaxOperands;
  static constexpr int kMaxFloats = 15 << 10;  // in a row of all sources, which a block keeps in shared memory

  struct Source {
    const float* values = nullptr;
    int row_stride = 0;
    bool wide = true;  // otherwise one value serves a whole row
  };

  // Those that add or multiply take the sources after the first in turn.
  struct Link {
    enum class Kind : uint8_t { norm, scale, activate, sigmoid, add, multiply } kind{};
    bool sigmoid = false;  // of the source
    float a = 0, b = 0;    // as op::Unary's; a is also a norm's epsilon
  };

  Source sources[kMaxSources];
  Link links[step::RowChain::kMaxLinks];
  Activation activation;  // of the one link that has one
  int source_count = 0, link_count = 0;
  int width = 0, rows = 0;
  float* output = nullptr;
  int output_stride = 0;
};

Launch row_chain(const Gpu& gpu, const RowChainArguments& chain);

}  // namespace wayra::cuda
