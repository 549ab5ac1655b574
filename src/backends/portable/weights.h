#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backends/portable/kernels/weights.h"
#include "backends/portable/launch.h"
#include "device/program.h"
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

// Writes the kFormatConstants of `format`, from constants[first] on.
void set_format(const Format& format, Constants& constants, int first);

inline bool is_loaded(const Operand& operand) { return operand.buffer != nullptr && operand.buffer->is_weight(); }

// Passes the bytes of the layout to `send`, a part at a time, each with its offset.
void repack(const HostTensor& matrix, ThreadPool& pool,
            const std::function<void(size_t, std::span<const std::byte>)>& send);

}  // namespace wayra::portable
