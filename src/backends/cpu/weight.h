#pragma once

#include <cstdint>
#include <memory>

#include "backends/cpu/memory.h"
#include "backends/cpu/product.h"
#include "base/thread_pool.h"
#include "quant/host_tensor.h"
#include "wayra/buffer.h"

namespace wayra::cpu {

// A stack of matrices, each repacked into panels of its own. One that stays in its mapped file is repacked a strip at
// a time as it is used, which gives the same bits.
class Weight final : public Buffer {
 public:
  static std::unique_ptr<Weight> load(const HostTensor& stack, WeightArena& arena, ThreadPool& pool);

  // With no `panels`, it stays in place.
  Weight(const HostTensor& stack, const Product& product, std::shared_ptr<std::byte> panels);

  Type type() const { return type_; }
  int64_t length() const { return length_; }
  int64_t rows() const { return rows_; }  // of each matrix
  int64_t matrices() const { return matrices_; }
  const Product& product() const { return product_; }

  // For multiplying these rows in order.
  ReadAhead read_ahead(int64_t matrix, int64_t first_row, int64_t end_row) const;

  // Multiplies up to kStripRows rows, from the start of a panel, into sums[token][kStripRows].
  void multiply(int64_t matrix, int64_t row, int count, const std::byte* inputs, int tokens, float* sums,
                ReadAhead& ahead) const;

  // Gives exactly what dequantizing the file's row would. Rows are counted through the whole stack.
  void read_row(int64_t row, float* values) const;

 private:
  int64_t panel_of(int64_t matrix, int64_t row) const { return matrix * matrix_panels_ + row / product_.panel_rows; }
  const std::byte* file_row(int64_t panel) const;  // its first
  void write_panel(int64_t panel, std::byte* target) const;
  void repack(bool mapped, ThreadPool& pool);

  Type type_;
  int64_t length_, rows_, matrices_;
  Product product_;
  int64_t row_bytes_, panel_bytes_, matrix_panels_;
  std::shared_ptr<std::byte> panels_;
  const std::byte* file_;
  std::shared_ptr<const void> file_owner_;  // only in place
};

}  // namespace wayra::cpu
