// The ops that move elements.

#include <algorithm>

#include "backends/cpu/general/jobs.h"
#include "backends/reference/host_device.h"
#include "backends/reference/rows.h"
#include "device/axes.h"

namespace wayra::cpu {
namespace {

using reference::at;

std::unique_ptr<Job> make_staged_copy(const Operand& x, const Operand& out, Workers& workers) {
  const Layout layout = staging_layout(x, out);
  const std::shared_ptr<Buffer> memory = HostBuffer::allocate(byte_size(layout.type, layout.shape));
  const Operand staged{layout, memory.get()};
  return make_job([memory, first = make_general(op::Copy{}, {x}, staged, workers),
                   second = make_general(op::Copy{}, {staged}, out, workers)] {
    first->run();
    second->run();
  });
}

std::unique_ptr<Job> make_transpose(const Operand& x, const Operand& out, Workers& workers) {
  constexpr int64_t kSquare = 16;
  const TileSize size{std::min(out.shape[0], 32 * kTransposedTileLength), std::min(out.shape[1], kTransposedTileRows)};
  const auto body = [x, out, streams = can_stream(out)](const Tile& tile, float* scratch) {
    const int64_t length = tile.length / kSquare * kSquare;
    const int64_t count = tile.count / kSquare * kSquare;
    const FloatRows columns{reinterpret_cast<float*>(Patch(x, tile).data), x.strides[0]};
    vector_ops().transpose({columns, Patch(out, tile).place(nullptr), length, count, streams}, scratch);

    Tile right{tile.first, tile.length - length, count};
    Tile bottom{tile.first, tile.length, tile.count - count};
    right.first[0] += length;
    bottom.first[1] += count;
    for (const Tile& edge : {right, bottom}) copy_patch({x, edge}, {out, edge}, scratch);
  };
  return make_tiled(workers, out.shape, size, kTransposeScratchFloats, body);
}

// Row `row` of a tile, or the row of a table that stands for it.
Tile row_of(const Tile& tile, int64_t row) {
  return {{tile.first[0], row, tile.first[2], tile.first[3]}, tile.length, 1};
}

int32_t id_of(const Operand& ids, const Tile& tile, int64_t row) {
  return at<int32_t>(ids, row, {tile.first[2], tile.first[3]});
}

}  // namespace

std::unique_ptr<Job> make_general(op::Copy /*op*/, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  if (!simplify_copy(x, out)) return make_staged_copy(x, out, workers);
  if (x.type == Type::I32 && out.type == Type::I32) x.type = out.type = Type::F32;  // which is moved as bits too
  const bool words = x.type == Type::F32 && out.type == Type::F32;
  if (words && is_transposed(x, out)) return make_transpose(x, out, workers);
  const bool streams = words && x.strides[0] == 1 && can_stream(out);
  // Streamed lines can go anywhere, but reads are fetched ahead only in their own order.
  if (streams && x.shape[2] > 1 && x.strides[2] < x.strides[1]) {
    swap_axes(x, 1, 2);
    swap_axes(out, 1, 2);
  }
  return make_tiled(workers, out.shape, any_elements(x, out), kTileElements, [=](const Tile& tile, float* scratch) {
    const Patch from(x, tile);
    const Patch to(out, tile);
    if (!streams) return copy_patch(from, to, scratch);
    vector_ops().copy({from.place(nullptr), to.place(nullptr), tile.length, tile.count, true});
  });
}

std::unique_ptr<Job> make_general(op::Fill op, const Inputs& /*in*/, Operand out, Workers& workers) {
  op.step == 0 ? simplify_elements({&out}) : simplify_rows({&out});
  return make_tiled(workers, out.shape, any_elements(out, out), kTileElements, [=](const Tile& tile, float* scratch) {
    const Patch to(out, tile);
    Patch row = to;
    row.type = out.type == Type::I32 ? Type::I32 : Type::F32;
    row.data = reinterpret_cast<std::byte*>(scratch);
    row.step = 1;
    row.stride = 0;
    for (int64_t i = 0; i < tile.length; ++i) {
      const double value = op.first + op.step * static_cast<double>(tile.first[0] + i);
      row.type == Type::I32 ? store_unaligned(scratch + i, static_cast<int32_t>(value))
                            : store_unaligned(scratch + i, static_cast<float>(value));
    }
    copy_patch(row, to, nullptr);
  });
}

std::unique_ptr<Job> make_general(op::Repeat /*op*/, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  if (only_broadcasts(x.shape, out.shape)) {
    broadcast(x, out.shape);
    return make_general(op::Copy{}, {x}, out, workers);
  }
  return make_tiled(workers, out.shape, whole_rows(out.shape), 0, [=](const Tile& tile, float* /*scratch*/) {
    const Shape& shape = x.shape;
    for (int64_t row = tile.first[1]; row < tile.first[1] + tile.count; ++row) {
      // The repeats within a row, as the rows of a patch.
      const int64_t repeats = out.shape[0] / shape[0];
      Patch from(x, {{0, row % shape[1], tile.first[2] % shape[2], tile.first[3] % shape[3]}, shape[0], repeats});
      Patch to(out, {row_of(tile, row).first, shape[0], repeats});
      from.stride = 0;
      to.stride = shape[0] * to.step;
      copy_patch(from, to, nullptr);
    }
  });
}

std::unique_ptr<Job> make_general(op::GetRows /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const auto body = [table = in[0], ids = in[1], out](const Tile& tile, float* scratch) {
    for (int64_t row = tile.first[1]; row < tile.first[1] + tile.count; ++row) {
      const int32_t id = id_of(ids, tile, row);
      const Patch to(out, row_of(tile, row));
      if (id >= 0 && id < table.shape[1]) {
        copy_patch({table, row_of(tile, id)}, to, scratch);
      } else {
        std::fill_n(scratch, tile.length, 0.0F);
        to.write({scratch});
      }
    }
  };
  return make_tiled(workers, out.shape, any_elements(out, out), kTileElements, body);
}

// Each share of the table's rows is written by one thread, in the order of the ids.
std::unique_ptr<Job> make_general(op::SetRows /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const int64_t count = in[0].shape[1];
  const int64_t shares = std::clamp<int64_t>(out.shape[0] * count / (4 * kTileElements), 1, workers.count());
  const auto body = [x = in[0], ids = in[1], out, count, shares](const Tile& tile, float* scratch) {
    for (int64_t row = 0; row < count; ++row) {
      const int32_t id = id_of(ids, tile, row);
      if (id < 0 || id >= out.shape[1] || id % shares != tile.first[1]) continue;
      copy_patch({x, row_of(tile, row)}, {out, row_of(tile, id)}, scratch);
    }
  };
  return make_tiled(workers, {out.shape[0], shares, out.shape[2], out.shape[3]},
                    {std::min(out.shape[0], kTileElements), 1}, kTileElements, body, count);
}

}  // namespace wayra::cpu
