#pragma once

#include <cstdint>
#include <memory>

#include "backends/cpu/memory.h"
#include "backends/cpu/product.h"
#include "base/thread_pool.h"
#include "quant/host_tensor.h"
#include "wayra/buffer.h"

namespace wayra::cpu {

// A stack of matrices, each repacked into panels of its own. While it is in its mapped file, a panel is repacked as it
// is used, which gives the same bits. One whose file is in the page cache stays there for its first use, so that the
// first token does not wait for fresh memory to be cleared and filled.
class Weight final : public Buffer {
 public:
  static std::unique_ptr<Weight> load(const HostTensor& stack, WeightArena& arena, ThreadPool& pool);

  // Memory that this process's weights have yet to fill, and that the system still counts as free.
  static size_t promised_bytes();

  // With no `panels`, it stays in place.
  Weight(const HostTensor& stack, const Product& product, std::shared_ptr<std::byte> panels);
  ~Weight() override;

  Type type() const { return type_; }
  int64_t length() const { return length_; }
  int64_t rows() const { return rows_; }  // of each matrix
  int64_t matrices() const { return matrices_; }

  // Before each product with it.
  void begin_use(ThreadPool& pool);

  // Starts to read these rows from disk, if they may be there.
  void request_rows(int64_t matrix, int64_t first_row, int64_t end_row) const;

  // Multiplies up to kStripRows rows, from the start of a panel, into sums[token][kStripRows].
  void multiply(const Product& product, int64_t matrix, int64_t row, int count, const std::byte* inputs, int tokens,
                float* sums) const;

  // Gives exactly what dequantizing the file's row would. Rows are counted through the whole stack.
  void read_row(int64_t row, float* values) const;

 private:
  int64_t panel_of(int64_t matrix, int64_t row) const { return matrix * matrix_panels_ + row / product_.panel_rows; }
  BlockList blocks_of(int64_t panel) const { return blocks_.from(panel * panel_blocks_); }
  const std::byte* file_row(int64_t panel) const;  // its first
  void write_panel(int64_t panel, const BlockList& target) const;
  void repack(ThreadPool& pool);

  Type type_;
  int64_t length_, rows_, matrices_;
  Product product_;  // of either phase
  int64_t row_bytes_, panel_blocks_, matrix_panels_;
  std::shared_ptr<std::byte> panels_;
  BlockList blocks_;
  const std::byte* file_;  // null once it is repacked
  std::shared_ptr<const void> file_owner_;
  bool mapped_;
  bool used_ = false;
};

}  // namespace wayra::cpu
