#pragma once

#include <cstdint>
#include <memory>

#include "backends/cpu/memory.h"
#include "backends/cpu/product.h"
#include "base/thread_pool.h"
#include "graph/buffer.h"
#include "quant/host_tensor.h"

namespace wayra::cpu {

// A matrix repacked as panels.h describes.
class Weight final : public Buffer {
 public:
  static std::unique_ptr<Weight> load(const HostTensor& matrix, WeightArena& arena, ThreadPool& pool);

  Weight(const HostTensor& matrix, const Product& product, size_t panel_bytes, std::shared_ptr<std::byte> memory);

  Type type() const { return type_; }
  int64_t length() const { return length_; }
  int64_t rows() const { return rows_; }
  const Product& product() const { return product_; }

  // The panel that holds `row`.
  std::byte* panel(int64_t row) const { return address() + row / product_.panel_rows * panel_bytes_; }

  // Gives exactly what dequantizing the file's row would.
  void read_row(int64_t row, float* values) const;

 private:
  void write_row(int64_t row, const std::byte* source);

  Type type_;
  int64_t length_, rows_;
  Product product_;
  size_t panel_bytes_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace wayra::cpu
