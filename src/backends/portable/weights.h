#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backends/portable/kernels/weights.h"
#include "backends/portable/launch.h"
#include "device/device.h"
#include "quant/host_tensor.h"

namespace wayra {
class ThreadPool;
}

namespace wayra::portable {

// The sizes of a matrix, or of a stack of them, in the layout of kernels/weights.h.
struct WeightLayout {
  WeightLayout(Type type, const Shape& shape);

  size_t matrix_bytes() const { return tiles * tile_bytes; }
  size_t bytes() const { return codebook_bytes + matrices * matrix_bytes(); }

  Format format;
  size_t codebook_bytes = 0;
  size_t tile_bytes = 0;
  size_t tiles = 0;  // of each matrix
  size_t matrices = 0;
};

// Writes the kFormatConstants of `type` from constants[first] on, unless the device reads them.
void set_format(const Limits& limits, Type type, Constants& constants, int first = 0);

inline bool is_loaded(const Operand& operand) { return operand.buffer != nullptr && operand.buffer->is_weight(); }

// Repacks `matrix` into buffers of `device`: into several if it has more than `most_bytes`, or too many rows for a
// launch.
std::unique_ptr<Buffer> load_weight(const HostTensor& matrix, Device& device, size_t most_bytes, ThreadPool& pool);

// Some rows of each matrix of a loaded weight, laid out as a weight of their own.
struct WeightPart {
  Operand rows;
  int64_t first_row;
};

// Weights of one type and shape are cut alike.
std::vector<WeightPart> parts_of(const Operand& weight);

}  // namespace wayra::portable
