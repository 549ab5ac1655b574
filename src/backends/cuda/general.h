#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/launch.h"
#include "backends/portable/general/walks.h"
#include "base/portable.h"

namespace wayra::cuda {

// Runs one step on the portable kernels, which take any types, strides and alignment.
class General final : public portable::Planner {
 public:
  // reserve(bytes) gives memory of at least that size, which no other step uses at the same time.
  General(const Gpu& gpu, std::vector<Launch>& launches, std::function<Buffer&(size_t)> reserve);

  static bool supports(const step::Plain& step);

  // Any op but Sample. A tiled weight is first unpacked to F32, which suits small stacks of matrices.
  void lower(const step::Plain& step);
  void lower(const step::Normalize& step);

  Operand temporary(Type type, const Shape& shape);

  const portable::Limits& limits() const override { return limits_; }
  portable::Address workspace(size_t bytes) override;
  void emit(portable::Launch launch) override;

 private:
  void unpack(const Operand& stack, int64_t first, const Operand& matrices);
  void lower_stack_product(const step::Plain& step);
  void lower_long_cumsum(const step::Plain& step);

  const Gpu& gpu_;
  portable::Limits limits_;
  std::vector<Launch>& launches_;
  std::function<Buffer&(size_t)> reserve_;
  size_t used_ = 0;
};

Launch portable_kernel(const Gpu& gpu, const portable::Launch& launch);

// A CumSum in one pass over memory, for aligned rows that many blocks share. It needs words() of state with all bits
// set.
struct ChainedScan {
  static constexpr int kShift = 8;
  static constexpr int kTileElements = portable::kPieceElements << kShift;
  static constexpr int kRunTiles = 128;

  portable::PlainWalk walk;  // over tiles
  portable::PlainView x, result;
  uint32_t* state = nullptr;

  WAYRA_PORTABLE int64_t tiles() const { return walk.rows * walk.parts; }
  WAYRA_PORTABLE int64_t runs_in_row() const { return walk.parts / kRunTiles; }
  int64_t words() const { return 1 + tiles() + walk.rows * runs_in_row(); }
};

Launch chained_scan(const Gpu& gpu, const ChainedScan& scan);

}  // namespace wayra::cuda
