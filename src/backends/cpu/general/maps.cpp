// The ops whose output has the shape of their first input.

#include <algorithm>
#include <cmath>

#include "backends/cpu/general/jobs.h"
#include "backends/reference/rows.h"
#include "device/axes.h"

namespace wayra::cpu {
namespace {

using reference::at;

constexpr int64_t kExponentialCost = 4;

// `scratch` has room for one more tile.
using RowKernel = std::function<void(const RowBatch& rows, const Tile& tile, float* scratch)>;

std::unique_ptr<Job> make_map(Workers& workers, const Operand& x, const Operand& out, TileSize size, RowKernel kernel,
                              int64_t cost = 1) {
  const int64_t room = round_up<int64_t>(size.elements(), kCacheLine / sizeof(float));
  const auto body = [=, streams = can_stream(out), run = std::move(kernel)](const Tile& tile, float* scratch) {
    const Patch to(out, tile);
    const FloatRows y = to.place(scratch + room);
    run({Patch(x, tile).read(scratch), y, tile.length, tile.count, streams}, tile, scratch + 2 * room);
    to.write(y);
  };
  return make_tiled(workers, out.shape, size, 3 * room, body, cost);
}

template <class Kernel>
std::unique_ptr<Job> make_row_map(Workers& workers, Operand x, Operand out, Kernel kernel) {
  simplify_rows({&out, &x});
  // Rows that need no staging can come in larger tiles, which a stream of them crosses less often.
  TileSize size = whole_rows(out.shape);
  if (can_stream(out) && x.strides[0] == 1 && size.length <= kTileElements)
    size.count = std::min(32 * size.count, out.shape[1]);
  return make_map(workers, x, out, size,
                  [=](const RowBatch& rows, const Tile& /*tile*/, float* /*scratch*/) { kernel(rows); });
}

}  // namespace

std::unique_ptr<Job> make_general(op::Binary op, const Inputs& in, Operand out, Workers& workers) {
  Operand a = in[0];
  Operand b = in[1];
  broadcast(b, out.shape);
  simplify_elements({&out, &a, &b});
  return make_map(workers, a, out, any_elements(a, out), [=](const RowBatch& rows, const Tile& tile, float* scratch) {
    vector_ops().binary(op.kind, rows, Patch(b, tile).read(scratch));
  });
}

std::unique_ptr<Job> make_general(op::Unary op, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  simplify_elements({&out, &x});
  const auto kernel = [op](const RowBatch& rows, const Tile& /*tile*/, float* /*scratch*/) {
    vector_ops().unary(op, rows);
  };
  return make_map(workers, x, out, any_elements(x, out), kernel, kExponentialCost);
}

std::unique_ptr<Job> make_general(op::Norm op, const Inputs& in, Operand out, Workers& workers) {
  return make_row_map(workers, in[0], out, [op](const RowBatch& rows) { vector_ops().norm(op, rows); });
}

std::unique_ptr<Job> make_general(op::L2Norm op, const Inputs& in, Operand out, Workers& workers) {
  return make_row_map(workers, in[0], out, [op](const RowBatch& rows) { vector_ops().l2_norm(op, rows); });
}

std::unique_ptr<Job> make_general(op::CumSum /*op*/, const Inputs& in, Operand out, Workers& workers) {
  return make_row_map(workers, in[0], out, [](const RowBatch& rows) { vector_ops().cumsum(rows); });
}

std::unique_ptr<Job> make_general(op::Softmax op, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  Operand mask = in.back();
  broadcast(mask, out.shape);
  simplify_rows({&out, &x, &mask});
  const auto kernel = [=, masked = in.size() > 1](const RowBatch& rows, const Tile& tile, float* scratch) {
    vector_ops().softmax(op, rows, masked ? Patch(mask, tile).read(scratch) : FloatRows{});
  };
  return make_map(workers, x, out, whole_rows(out.shape), kernel, kExponentialCost);
}

std::unique_ptr<Job> make_general(op::Tri op, const Inputs& in, Operand out, Workers& workers) {
  const auto kernel = [op](const RowBatch& rows, const Tile& tile, float* /*scratch*/) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t diagonal = tile.first[1] + row;
      const int64_t first = std::clamp<int64_t>(diagonal + op.lowest, 0, rows.length);
      const int64_t end = std::clamp(diagonal + op.highest + 1, first, rows.length);
      std::fill_n(rows.y[row], first, 0.0F);
      std::copy(rows.x[row] + first, rows.x[row] + end, rows.y[row] + first);
      std::fill_n(rows.y[row] + end, rows.length - end, 0.0F);
    }
  };
  return make_map(workers, in[0], out, whole_rows(out.shape), kernel);
}

std::unique_ptr<Job> make_general(op::Mask /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const auto kernel = [masks = in[1], index = in[2]](const RowBatch& rows, const Tile& tile, float* /*scratch*/) {
    constexpr int64_t kBits = op::Mask::kBits;
    for (int64_t row = 0; row < rows.count; ++row) {
      const int32_t mask = at<int32_t>(index, tile.first[1] + row);
      float* y = rows.y[row];
      std::copy_n(rows.x[row], rows.length, y);
      if (mask < 0 || mask >= masks.shape[1]) continue;
      for (int64_t first = 0; first < rows.length; first += kBits) {
        const auto allowed = at<uint32_t>(masks, first / kBits, {mask});
        const int64_t count = std::min(kBits, rows.length - first);
        if (allowed == 0) std::fill_n(y + first, count, -INFINITY);
        if (allowed == 0 || allowed == ~0U) continue;
        for (int64_t i = 0; i < count; ++i) y[first + i] = (allowed >> i & 1) != 0 ? y[first + i] : -INFINITY;
      }
    }
  };
  return make_map(workers, in[0], out, whole_rows(out.shape), kernel);
}

// A tile's rows are heads of one token, so they share their angles.
std::unique_ptr<Job> make_general(op::Rope op, const Inputs& in, Operand out, Workers& workers) {
  const auto kernel = [op, in](const RowBatch& rows, const Tile& tile, float* turns) {
    const int64_t pairs = in[2].shape[0];
    for (int64_t i = 0; i < pairs; ++i) {
      const int32_t axis = in.size() > 3 ? at<int32_t>(in[3], i) : 0;
      const int32_t position = at<int32_t>(in[1], tile.first[2], {axis >= 0 && axis < in[1].shape[1] ? axis : 0});
      const float angle = static_cast<float>(position) * at<float>(in[2], i);
      turns[i] = std::cos(angle) * op.magnitude;
      turns[pairs + i] = std::sin(angle) * op.magnitude;
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      const float* x = rows.x[row];
      float* y = rows.y[row];
      const auto turn = [&](int64_t i, int64_t a, int64_t b) {
        y[a] = x[a] * turns[i] - x[b] * turns[pairs + i];
        y[b] = x[a] * turns[pairs + i] + x[b] * turns[i];
      };
      if (op.pairing == op::Rope::Pairing::adjacent) {
        for (int64_t i = 0; i < pairs; ++i) turn(i, 2 * i, 2 * i + 1);
      } else {
        for (int64_t i = 0; i < pairs; ++i) turn(i, i, i + pairs);
      }
      std::copy(x + 2 * pairs, x + rows.length, y + 2 * pairs);
    }
  };
  return make_map(workers, in[0], out, whole_rows(out.shape), kernel, kExponentialCost);
}

}  // namespace wayra::cpu
