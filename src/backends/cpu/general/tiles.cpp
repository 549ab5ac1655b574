#include "backends/cpu/general/tiles.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/reference/rows.h"
#include "base/small_float.h"
#include "device/axes.h"
#include "quant/convert.h"

namespace wayra::cpu {
namespace {

constexpr int64_t kTaskElements = 32 << 10;
constexpr size_t kLeastStreamedBytes = size_t{16} << 20;

template <class From, class To, class Convert>
void convert(const void* from, int64_t from_step, void* to, int64_t to_step, int64_t count, const Convert& function) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i * to_step] = function(static_cast<const From*>(from)[i * from_step]);
  }
}

template <class Word>
void move_words(const void* from, int64_t from_step, void* to, int64_t to_step, int64_t count) {
  if (from_step == 1 && to_step == 1) return void(std::memcpy(to, from, count * sizeof(Word)));
  if (from_step == 0 && to_step == 1) {
    return void(std::fill_n(static_cast<Word*>(to), count, *static_cast<const Word*>(from)));
  }
  convert<Word, Word>(from, from_step, to, to_step, count, [](Word word) { return word; });
}

void read_floats(Type type, const std::byte* x, int64_t step, int64_t count, float* y) {
  if (type == Type::F32) {
    move_words<float>(x, step, y, 1, count);
  } else if (type == Type::I32) {
    convert<int32_t, float>(x, step, y, 1, count, [](int32_t value) { return static_cast<float>(value); });
  } else if (!is_float(type)) {
    dequantize(type, x, {y, static_cast<size_t>(count)});
  } else if (step == 1) {
    vector_ops().widen(type, reinterpret_cast<const uint16_t*>(x), count, y);
  } else {
    convert<uint16_t, float>(x, step, y, 1, count,
                             [type](uint16_t bits) { return type == Type::F16 ? from_f16(bits) : from_bf16(bits); });
  }
}

void write_floats(const float* x, int64_t count, Type type, std::byte* y, int64_t step) {
  if (type == Type::F32) {
    move_words<float>(x, 1, y, step, count);
  } else if (type == Type::I32) {
    convert<float, int32_t>(x, 1, y, step, count, reference::to_i32);
  } else if (!is_float(type)) {
    const TypeInfo& info = type_info(type);
    for (int64_t i = 0; i < count; i += info.block, y += info.bytes) reference::write_block(type, x + i, y);
  } else if (step == 1) {
    vector_ops().narrow(type, x, count, reinterpret_cast<uint16_t*>(y));
  } else {
    convert<float, uint16_t>(x, 1, y, step, count,
                             [type](float value) { return type == Type::F16 ? to_f16(value) : to_bf16(value); });
  }
}

size_t row_bytes(const Patch& patch) { return byte_size(patch.type, patch.stride); }

}  // namespace

TileSize whole_rows(const Shape& shape) {
  return {shape[0], std::clamp<int64_t>(kTileElements / shape[0], 1, shape[1])};
}

TileSize any_elements(const Layout& x, const Layout& y) {
  constexpr int64_t kSquareSide = 64;  // the lines of x that one row of y touches stay in cache for the next
  return whole_rows({std::min(y.shape[0], is_transposed(x, y) ? kSquareSide : kTileElements), y.shape[1]});
}

std::unique_ptr<Job> make_tiled(Workers& workers, const Shape& shape, TileSize size, int64_t scratch_floats,
                                TileBody body, int64_t cost) {
  workers.reserve_own(scratch_floats);
  const Shape tiles{ceil_div(shape[0], size.length), ceil_div(shape[1], size.count), shape[2], shape[3]};
  // Large tensors have longer tasks, which keep a thread on one run of memory.
  const int64_t task =
      std::clamp(shape.elements() / (int64_t{16} * workers.count()), kTaskElements, 32 * kTaskElements);
  const int64_t grain = std::max<int64_t>(task / cost / (size.elements() + 64), 1);
  return make_job([=, &workers, run = std::move(body)] {
    workers.for_each(tiles.elements(), grain, [&](int64_t index, int thread) {
      const int64_t row = index / tiles[0];
      const int64_t matrix = row / tiles[1];
      Tile tile{{index % tiles[0] * size.length, row % tiles[1] * size.count, matrix % tiles[2], matrix / tiles[2]}};
      tile.length = std::min(size.length, shape[0] - tile.first[0]);
      tile.count = std::min(size.count, shape[1] - tile.first[1]);
      run(tile, workers.own(thread));
    });
  });
}

Patch::Patch(const Operand& x, const Tile& tile)
    : type(x.type), step(x.strides[0]), stride(x.strides[1]), length(tile.length), count(tile.count) {
  int64_t offset = 0;
  for (int axis = 0; axis < kMaxDims; ++axis) offset += tile.first[axis] * x.strides[axis];
  data = x.data<std::byte>() + (type == Type::F32 ? offset * sizeof(float) : byte_size(type, offset));
}

FloatRows Patch::place(float* scratch) const {
  return has_float_rows() ? FloatRows{reinterpret_cast<float*>(data), stride} : FloatRows{scratch, length};
}

FloatRows Patch::read(float* scratch) const {
  if (has_float_rows()) return place(scratch);
  const size_t apart = row_bytes(*this);
  const FloatRows rows{scratch, stride == 0 ? 0 : length};
  for (int64_t row = 0; row < (stride == 0 ? 1 : count); ++row) {
    read_floats(type, data + row * apart, step, length, rows[row]);
  }
  return rows;
}

void Patch::write(FloatRows rows) const {
  if (reinterpret_cast<std::byte*>(rows.data) == data) return;
  const size_t apart = row_bytes(*this);
  for (int64_t row = 0; row < count; ++row) write_floats(rows[row], length, type, data + row * apart, step);
}

void copy_patch(const Patch& from, const Patch& to, float* scratch) {
  if (from.type != to.type && !to.has_float_rows()) return to.write(from.read(scratch));
  const auto move = type_info(to.type).bytes == 4 ? move_words<uint32_t> : move_words<uint16_t>;
  const size_t from_apart = row_bytes(from);
  const size_t to_apart = row_bytes(to);
  for (int64_t row = 0; row < to.count; ++row) {
    const std::byte* x = from.data + row * from_apart;
    std::byte* y = to.data + row * to_apart;
    from.type == to.type ? move(x, from.step, y, to.step, to.length)
                         : read_floats(from.type, x, from.step, to.length, reinterpret_cast<float*>(y));
  }
}

bool can_stream(const Operand& y) {
  constexpr int64_t kLine = kCacheLine / sizeof(float);
  if (y.type != Type::F32 || y.strides[0] != 1 || byte_size(y.type, y.shape) < kLeastStreamedBytes) return false;
  for (int axis = 1; axis < kMaxDims; ++axis) {
    if (y.shape[axis] > 1 && (y.strides[axis] % kLine != 0 || y.shape[0] % kLine != 0)) return false;
  }
  return y.offset % kCacheLine == 0;
}

}  // namespace wayra::cpu
