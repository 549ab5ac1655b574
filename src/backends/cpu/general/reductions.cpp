// The ops in which an element of the output depends on a whole row.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/general/jobs.h"
#include "backends/cpu/rows.h"
#include "backends/reference/rows.h"
#include "device/axes.h"

namespace wayra::cpu {
namespace {

using reference::at;

constexpr int64_t kSortCost = 8;

// Rows of each factor of a product in one task.
constexpr int64_t kProductOutputs = 16;
constexpr int64_t kProductRows = 48;

reference::RowIndex place_of(const Tile& tile, int64_t row) {
  return {tile.first[1] + row, tile.first[2], tile.first[3]};
}

int32_t first_largest(const float* x, int64_t count) {
  int64_t best = std::find_if(x, x + count, [](float value) { return !std::isnan(value); }) - x;
  if (best == count) return 0;
  for (const float* next = x + best; next != x + count;) {
    best = next - x;
    next = std::find_if(next, x + count, [largest = *next](float value) { return value > largest; });
  }
  return static_cast<int32_t>(best);
}

// Entries sort rising as op::Argsort wants its elements, and no two are equal.
uint64_t sort_entry(float x, bool falling, int64_t index) {
  constexpr uint32_t kMiddle = 0x80000000;
  const auto magnitude = std::bit_cast<uint32_t>(std::abs(x));
  const uint32_t key = std::isnan(x) ? ~0U : std::signbit(x) == falling ? kMiddle + magnitude : kMiddle - magnitude;
  return uint64_t{key} << 32 | static_cast<uint64_t>(index);
}

// Leaves the first `wanted` in order. If those are few, most elements are passed over after one comparison.
void sort_row(const float* x, int64_t count, bool falling, int64_t wanted, uint64_t* entries) {
  const int64_t room = std::min(count, std::max<int64_t>(4 * wanted, 256));
  int64_t held = room;
  for (int64_t i = 0; i < room; ++i) entries[i] = sort_entry(x[i], falling, i);
  float bar = NAN;
  for (int64_t i = room; i < count; ++i) {
    if (falling ? x[i] <= bar : x[i] >= bar) continue;
    if (held == room) {
      hwy::VQSelect(entries, held, wanted - 1, hwy::SortAscending());
      bar = x[static_cast<uint32_t>(entries[wanted - 1])];
      held = wanted;
    }
    entries[held++] = sort_entry(x[i], falling, i);
  }
  hwy::VQSort(entries, held, hwy::SortAscending());
}

int64_t product_scratch(int64_t length) {
  return (kProductOutputs + kProductRows) * length + kProductOutputs * kProductRows;
}

void multiply(const Patch& a, const Patch& x, const Patch& y, float* scratch) {
  const FloatRows results = y.place(scratch);
  scratch += kProductOutputs * kProductRows;
  vector_ops().dots({x.read(scratch + kProductOutputs * a.length), results, a.length, x.count}, a.read(scratch),
                    a.count);
  y.write(results);
}

}  // namespace

std::unique_ptr<Job> make_general(op::Reduce op, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  simplify_rows({&out, &x});
  const TileSize size = whole_rows(x.shape);
  return make_tiled(workers, x.shape, size, size.elements(), [=](const Tile& tile, float* scratch) {
    const FloatRows rows = Patch(x, tile).read(scratch);
    const auto divisor = static_cast<double>(op.kind == op::Reduce::Kind::mean ? tile.length : 1);
    for (int64_t row = 0; row < tile.count; ++row) {
      if (op.kind == op::Reduce::Kind::argmax) {
        at<int32_t>(out, 0, place_of(tile, row)) = first_largest(rows[row], tile.length);
      } else {
        at<float>(out, 0, place_of(tile, row)) = static_cast<float>(vector_ops().sum(rows[row], tile.length) / divisor);
      }
    }
  });
}

std::unique_ptr<Job> make_general(op::Argsort op, const Inputs& in, Operand out, Workers& workers) {
  Operand x = in[0];
  simplify_rows({&out, &x});
  const TileSize size = whole_rows(x.shape);
  const auto body = [=](const Tile& tile, float* scratch) {
    auto* entries = reinterpret_cast<uint64_t*>(scratch);
    const FloatRows rows = Patch(x, tile).read(scratch + 2 * tile.length);
    for (int64_t row = 0; row < tile.count; ++row) {
      sort_row(rows[row], tile.length, op.falling, out.shape[0], entries);
      for (int64_t i = 0; i < out.shape[0]; ++i) {
        at<uint32_t>(out, i, place_of(tile, row)) = static_cast<uint32_t>(entries[i]);
      }
    }
  };
  return make_tiled(workers, x.shape, size, 2 * size.length + size.elements(), body, kSortCost);
}

std::unique_ptr<Job> make_general(op::MatMul /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const int64_t length = in[0].shape[0];
  const auto body = [a = in[0], x = in[1], out, length](const Tile& tile, float* scratch) {
    const auto [output, row, i2, i3] = tile.first;
    const Tile weights{
        {0, output, i2 / (out.shape[2] / a.shape[2]), i3 / (out.shape[3] / a.shape[3])}, length, tile.length};
    multiply({a, weights}, {x, {{0, row, i2, i3}, length, tile.count}}, {out, tile}, scratch);
  };
  const TileSize size{kProductOutputs, std::min(kProductRows, out.shape[1])};
  return make_tiled(workers, out.shape, size, product_scratch(length), body, ceil_div<int64_t>(length, 8));
}

std::unique_ptr<Job> make_general(op::ExpertMatMul /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const int64_t length = in[0].shape[0];
  Operand x = in[1];
  broadcast(x, {length, out.shape[1], out.shape[2]});
  const auto body = [experts = in[0], x, ids = in[2], out, length](const Tile& tile, float* scratch) {
    const int32_t id = at<int32_t>(ids, tile.first[1], {tile.first[2]});
    if (id < 0 || id >= experts.shape[2]) {
      std::fill_n(scratch, tile.length, 0.0F);
      return Patch(out, tile).write({scratch});
    }
    multiply({experts, {{0, tile.first[0], id}, length, tile.length}},
             {x, {{0, tile.first[1], tile.first[2]}, length, 1}}, {out, tile}, scratch);
  };
  return make_tiled(workers, out.shape, {kProductOutputs, 1}, product_scratch(length), body,
                    ceil_div<int64_t>(length, 8));
}

// A tile is some columns of a whole matrix.
std::unique_ptr<Job> make_general(op::SolveTri /*op*/, const Inputs& in, Operand out, Workers& workers) {
  const TileSize size{std::min<int64_t>(out.shape[0], 256), out.shape[1]};
  const auto body = [l = in[0], b = in[1], out](const Tile& tile, float* scratch) {
    const Patch to(out, tile);
    const FloatRows known = Patch(b, tile).read(scratch);
    const FloatRows x = to.place(scratch + tile.length * tile.count);
    for (int64_t row = 0; row < tile.count; ++row) {
      const reference::RowIndex place = place_of(tile, row);
      std::copy_n(known[row], tile.length, x[row]);
      for (int64_t earlier = 0; earlier < row; ++earlier) {
        add_scaled(x[earlier], -at<float>(l, earlier, place), tile.length, x[row]);
      }
      const float diagonal = at<float>(l, row, place);
      for (int64_t i = 0; i < tile.length; ++i) x[row][i] /= diagonal;
    }
    to.write(x);
  };
  return make_tiled(workers, out.shape, size, 2 * size.elements(), body, size.count);
}

}  // namespace wayra::cpu
