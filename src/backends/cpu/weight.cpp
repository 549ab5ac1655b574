#include "backends/cpu/weight.h"

#include <algorithm>
#include <atomic>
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
constexpr int64_t kBatchBytes = 8 << 20;
constexpr int64_t kTaskBytes = 256 << 10;

std::atomic<size_t> unfilled_bytes = 0;

size_t block_count(const Product& product, const Shape& shape) {
  return shape[3] * shape[2] * ceil_div<int64_t>(shape[1], product.panel_rows) *
         ceil_div<int64_t>(shape[0], product.block);
}

size_t stack_bytes(const Product& product, const Shape& shape) {
  return kStreams * BlockList::plane_bytes(product.block_bytes, block_count(product, shape));
}

// The kernel clears a page when it is first written. Threads that meet in a huge page would each clear one of their
// own.
void touch_huge_pages(const BlockList& blocks, int64_t count, size_t block_bytes, ThreadPool& pool) {
  const auto page_blocks = static_cast<int64_t>(kHugePage / block_bytes);
  constexpr auto kPlanes = static_cast<int64_t>(kStreams);
  pool.for_each(ceil_div(count, page_blocks) + kPlanes, [&](int64_t page, int /*thread*/) {
    const int64_t plane = page % kPlanes;
    const int64_t index = std::min((page - plane) * page_blocks, (count - 1) / kPlanes * kPlanes) + plane;
    if (index < count) *blocks[index] = {};
  });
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
      panel_blocks_(ceil_div<int64_t>(length_, product.block)),
      matrix_panels_(ceil_div<int64_t>(rows_, product.panel_rows)),
      panels_(std::move(panels)),
      blocks_(product.compact ? BlockList::adjacent(address(), product.block_bytes)
                              : BlockList::dealt(address(), product.block_bytes, block_count(product, stack.shape))),
      file_(stack.bytes.empty() ? nullptr : stack.bytes.data()),
      file_owner_(stack.owner),
      mapped_(stack.mapped) {
  if (panels_ && file_) unfilled_bytes += bytes();
}

Weight::~Weight() {
  if (panels_ && file_) unfilled_bytes -= bytes();
}

size_t Weight::promised_bytes() { return unfilled_bytes; }

std::unique_ptr<Weight> Weight::load(const HostTensor& stack, WeightArena& arena, ThreadPool& pool) {
  require(stack.type != Type::I32 && stack.shape[0] % type_info(stack.type).block == 0 &&
              stack.bytes.size() == byte_size(stack.type, stack.shape),
          "{}: {} bytes of {} {} are not a weight matrix", stack.name, stack.bytes.size(), stack.type, stack.shape);
  const Product product = product_for(stack.type, Phase::decode);
  if (stack.in_place && stack.mapped) return std::make_unique<Weight>(stack, product, nullptr);
  auto weight = std::make_unique<Weight>(stack, product, arena.allocate(stack_bytes(product, stack.shape)));
  // Compact panels are too slow to make twice.
  const bool waits = stack.mapped && stack.owner && !product.compact && seems_cached(stack.bytes);
  if (weight->file_ && !waits) weight->repack(pool);
  return weight;
}

void Weight::begin_use(ThreadPool& pool) {
  if (panels_ && file_ && std::exchange(used_, true)) repack(pool);
}

void Weight::repack(ThreadPool& pool) {
  const int64_t panels = matrices_ * matrix_panels_;
  const auto panel_bytes = static_cast<int64_t>(panel_blocks_ * product_.block_bytes);
  const int64_t task_panels = ceil_div(kTaskBytes, panel_bytes);
  const int64_t batch_panels = round_up(ceil_div(kBatchBytes, panel_bytes), task_panels);
  for (int64_t first = 0; first < panels; first += batch_panels) {
    const int64_t end = std::min(panels, first + batch_panels);
    touch_huge_pages(blocks_of(first), (end - first) * panel_blocks_, product_.block_bytes, pool);
    pool.for_each(ceil_div(end - first, task_panels), [&](int64_t task, int /*thread*/) {
      for (int64_t panel = first + task * task_panels; panel < std::min(end, first + (task + 1) * task_panels);
           ++panel) {
        write_panel(panel, blocks_of(panel));
      }
    });
    if (mapped_) drop_resident_pages({file_row(first), file_row(end)});
  }
  file_ = nullptr;
  file_owner_ = nullptr;
  unfilled_bytes -= bytes();
}

const std::byte* Weight::file_row(int64_t panel) const {
  return file_ + (panel / matrix_panels_ * rows_ + panel % matrix_panels_ * product_.panel_rows) * row_bytes_;
}

void Weight::write_panel(int64_t panel, const BlockList& target) const {
  const std::byte* source = file_row(panel);
  const int64_t rows = (file_row(panel + 1) - source) / row_bytes_;
  for (int64_t row = 0; row < rows; row += kRowsTogether) {
    write_panel_rows(source + row * row_bytes_, std::min<int64_t>(kRowsTogether, rows - row),
                     {type_, product_, length_, target, row});
  }
}

void Weight::request_rows(int64_t matrix, int64_t first_row, int64_t end_row) const {
  if (panels_) return;
  request_pages(std::span(file_ + (matrix * rows_ + first_row) * row_bytes_, (end_row - first_row) * row_bytes_));
}

void Weight::multiply(const Product& product, int64_t matrix, int64_t row, int count, const std::byte* inputs,
                      int tokens, float* sums) const {
  const int64_t first = panel_of(matrix, row);
  const int panels = ceil_div(count, product.panel_rows);
  if (!file_) return product.multiply(blocks_of(first), panels, inputs, {length_, tokens}, sums);
  const int together = tokens <= kFewTokens ? 1 : panels;
  thread_local Scratch memory;
  memory.reserve(together * panel_blocks_ * product.block_bytes);
  const BlockList copy = BlockList::adjacent(memory.data<std::byte>(), product.block_bytes);
  for (int64_t top = 0; top < panels; top += together) {
    for (int64_t panel = 0; panel < together; ++panel) {
      std::fill_n(copy[(panel + 1) * panel_blocks_ - 1], product.block_bytes, std::byte{});
      write_panel(first + top + panel, copy.from(panel * panel_blocks_));
    }
    product.multiply(copy, together, inputs, {length_, tokens}, sums + top * product.panel_rows);
  }
}

void Weight::read_row(int64_t row, float* values) const {
  if (file_) return dequantize(type_, file_ + row * row_bytes_, std::span(values, length_));
  const BlockList panel = blocks_of(panel_of(row / rows_, row % rows_));
  read_panel_row({type_, product_, length_, panel, row % rows_ % product_.panel_rows}, values);
}

}  // namespace wayra::cpu
