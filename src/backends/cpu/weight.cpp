#include "backends/cpu/weight.h"

#include <algorithm>
#include <span>
#include <utility>

#include "backends/cpu/repack.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/portable.h"
#include "quant/convert.h"

namespace wayra::cpu {
namespace {

// The file's pages are dropped after each batch, so two copies of at most this much are resident.
constexpr int64_t kBatchBytes = 32 << 20;
constexpr int64_t kTaskBytes = 256 << 10;

int64_t panel_bytes(const Product& product, int64_t length) {
  return ceil_div<int64_t>(length, product.block) * static_cast<int64_t>(product.block_bytes);
}

size_t stack_bytes(const Product& product, const Shape& shape) {
  return shape[3] * shape[2] * ceil_div<int64_t>(shape[1], product.panel_rows) * panel_bytes(product, shape[0]);
}

// The kernel clears a page when it is first written. Threads that meet in a huge page would each clear one of their
// own.
void touch_huge_pages(std::byte* first, int64_t bytes, ThreadPool& pool) {
  pool.for_each(ceil_div<int64_t>(bytes, kHugePage),
                [&](int64_t page, int /*thread*/) { first[page * kHugePage] = {}; });
}

}  // namespace

Weight::Weight(const HostTensor& stack, const Product& product, std::shared_ptr<std::byte> panels)
    : Buffer(panels.get(), panels ? stack_bytes(product, stack.shape) : stack.bytes.size(), true),
      type_(stack.type),
      length_(stack.shape[0]),
      rows_(stack.shape[1]),
      matrices_(stack.shape[2] * stack.shape[3]),
      product_(product),
      row_bytes_(static_cast<int64_t>(byte_size(type_, length_))),
      panel_bytes_(panel_bytes(product, length_)),
      matrix_panels_(ceil_div<int64_t>(rows_, product.panel_rows)),
      panels_(std::move(panels)),
      file_(stack.bytes.data()),
      file_owner_(panels_ ? nullptr : stack.owner) {}

std::unique_ptr<Weight> Weight::load(const HostTensor& stack, WeightArena& arena, ThreadPool& pool) {
  require(stack.type != Type::I32 && stack.shape[0] % type_info(stack.type).block == 0 &&
              stack.bytes.size() == byte_size(stack.type, stack.shape),
          "{}: {} bytes of {} {} are not a weight matrix", stack.name, stack.bytes.size(), stack.type, stack.shape);
  const Product product = product_for(stack.type);
  if (stack.in_place && stack.mapped) return std::make_unique<Weight>(stack, product, nullptr);
  auto weight = std::make_unique<Weight>(stack, product, arena.allocate(stack_bytes(product, stack.shape)));
  if (!stack.bytes.empty()) weight->repack(stack.mapped, pool);
  return weight;
}

void Weight::repack(bool mapped, ThreadPool& pool) {
  const int64_t panels = matrices_ * matrix_panels_;
  const int64_t task_panels = ceil_div(kTaskBytes, panel_bytes_);
  const int64_t batch_panels = round_up(ceil_div(kBatchBytes, panel_bytes_), task_panels);
  for (int64_t first = 0; first < panels; first += batch_panels) {
    const int64_t end = std::min(panels, first + batch_panels);
    touch_huge_pages(address() + first * panel_bytes_, (end - first) * panel_bytes_, pool);
    pool.for_each(ceil_div(end - first, task_panels), [&](int64_t task, int /*thread*/) {
      for (int64_t panel = first + task * task_panels; panel < std::min(end, first + (task + 1) * task_panels);
           ++panel) {
        write_panel(panel, address() + panel * panel_bytes_);
      }
    });
    if (mapped) drop_resident_pages({file_row(first), file_row(end)});
  }
  file_ = nullptr;
}

const std::byte* Weight::file_row(int64_t panel) const {
  return file_ + (panel / matrix_panels_ * rows_ + panel % matrix_panels_ * product_.panel_rows) * row_bytes_;
}

void Weight::write_panel(int64_t panel, std::byte* target) const {
  const std::byte* source = file_row(panel);
  const int64_t rows = (file_row(panel + 1) - source) / row_bytes_;
  for (int64_t row = 0; row < rows; row += kRowsTogether) {
    write_panel_rows(source + row * row_bytes_, std::min<int64_t>(kRowsTogether, rows - row),
                     {type_, product_, length_, target, row});
  }
}

ReadAhead Weight::read_ahead(int64_t matrix, int64_t first_row, int64_t end_row) const {
  if (!panels_) {
    request_pages(std::span(file_ + (matrix * rows_ + first_row) * row_bytes_, (end_row - first_row) * row_bytes_));
    return {};
  }
  return {address() + panel_of(matrix, first_row) * panel_bytes_,
          static_cast<size_t>(ceil_div<int64_t>(end_row - first_row, product_.panel_rows) * panel_bytes_)};
}

void Weight::multiply(int64_t matrix, int64_t row, int count, const std::byte* inputs, int tokens, float* sums,
                      ReadAhead& ahead) const {
  const int64_t first = panel_of(matrix, row);
  const int panels = ceil_div(count, product_.panel_rows);
  if (panels_) {
    product_.multiply(address() + first * panel_bytes_, panels, inputs, {length_, tokens}, sums, ahead);
  } else {
    thread_local Scratch copy;
    copy.reserve(panel_bytes_);
    for (int64_t panel = 0; panel < panels; ++panel) {
      std::fill_n(copy.data<std::byte>() + panel_bytes_ - product_.block_bytes, product_.block_bytes, std::byte{});
      write_panel(first + panel, copy.data<std::byte>());
      product_.multiply(copy.data<std::byte>(), 1, inputs, {length_, tokens}, sums + panel * product_.panel_rows,
                        ahead);
    }
  }
}

void Weight::read_row(int64_t row, float* values) const {
  if (!panels_) return dequantize(type_, file_ + row * row_bytes_, std::span(values, length_));
  std::byte* panel = address() + panel_of(row / rows_, row % rows_) * panel_bytes_;
  read_panel_row({type_, product_, length_, panel, row % rows_ % product_.panel_rows}, values);
}

}  // namespace wayra::cpu
