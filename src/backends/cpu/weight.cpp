#include "backends/cpu/weight.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/panels.h"
#include "base/mapped_file.h"
#include "base/small_float.h"
#include "quant/formats.h"

namespace wayra::cpu {
namespace {

// The file's pages are dropped after each batch, so two copies of at most this much are resident.
constexpr int64_t kBatchBytes = 32 << 20;
constexpr int64_t kTaskBytes = 256 << 10;

// One row's share of a block of a panel.
struct RowOfBlock {
  std::byte* block;
  int64_t height, row;

  // In the field at `start`, which has `bytes` for each row.
  std::byte* at(int start, int bytes) const { return block + start * height + row * bytes; }

  template <class T>
  T get(int start) const {
    return load_unaligned<T>(at(start, sizeof(T)));
  }

  template <class T>
  void set(int start, T value) const {
    std::memcpy(at(start, sizeof(T)), &value, sizeof(T));
  }
};

template <class Format>
void write_block(const uint8_t* source, const RowOfBlock& target) {
  constexpr Affine kAffine = Format::kAffine;
  constexpr BlockFields kFields(kAffine);
  target.set<uint16_t>(0, Format::scale(source));
  if (kAffine.has_offset) target.set<uint16_t>(kFields.offset, Format::offset(source));
#pragma GCC unroll 16
  for (int group = 0; group < kFields.sub_offsets - kFields.sub_scales; ++group) {
    target.set(kFields.sub_scales + group, static_cast<int8_t>(Format::sub_scale(source, group)));
    if (!kAffine.has_offset) continue;
    target.at(kFields.sub_offsets + group / 2 * 2, 2)[group % 2] = std::byte(Format::sub_offset(source, group));
  }
#pragma GCC unroll 8
  for (int run = 0; run < kAffine.block / kRun; ++run) {
    uint8_t codes[kRun];
    // In halves, because small formats keep each half of a run in its own bits.
#pragma GCC unroll 1
    for (int i = 0; i < kRun / 2; ++i) {
      codes[i] = Format::code(source, run, i);
      codes[kRun / 2 + i] = Format::code(source, run, kRun / 2 + i);
    }
    uint32_t lines[kAffine.bits] = {};
#pragma GCC unroll 8
    for (int quad = 0; quad < kRunQuads; ++quad) {
      auto word = load_unaligned<uint32_t>(codes + ptrdiff_t{quad} * kQuad);
      for (const CodeField field : {low_field(kAffine.bits, quad), high_field(kAffine.bits, quad)}) {
        if (field.width == 0) continue;
        lines[field.line] |= (word & field.mask() * 0x01010101U) << field.shift;
        word >>= field.width;
      }
    }
    for (int line = 0; line < kAffine.bits; ++line) {
      target.set(kFields.codes + (run * kAffine.bits + line) * kQuad, lines[line]);
    }
  }
}

int read_code(const Affine& affine, const RowOfBlock& source, int index) {
  const int quad = index % kRun / kQuad;
  const int run_start = BlockFields(affine).codes + index / kRun * affine.bits * kQuad;
  const auto read = [&](const CodeField& field) {
    if (field.width == 0) return 0;
    return static_cast<int>(source.at(run_start + field.line * kQuad, kQuad)[index % kQuad]) >> field.shift &
           field.mask();
  };
  const CodeField low = low_field(affine.bits, quad);
  return read(low) | read(high_field(affine.bits, quad)) << low.width;
}

void read_block(const Affine& affine, const RowOfBlock& source, float* values) {
  const BlockFields fields(affine);
  const float scale = from_f16(source.get<uint16_t>(0));
  const float offset = affine.has_offset ? from_f16(source.get<uint16_t>(fields.offset)) : 0;
  for (int group = 0; group < affine.block / affine.group; ++group) {
    float step = scale;
    float base = offset;
    if (affine.two_level()) step *= source.get<int8_t>(fields.sub_scales + group);
    if (affine.two_level() && affine.has_offset) {
      base *= static_cast<int8_t>(source.at(fields.sub_offsets + group / 2 * 2, 2)[group % 2]);
    }
    for (int i = group * affine.group; i < (group + 1) * affine.group; ++i) {
      const float scaled = step * static_cast<float>(read_code(affine, source, i) - affine.zero);
      values[i] = affine.has_offset ? scaled + base : scaled;
    }
  }
}

template <class Bits>
void write_floats(const std::byte* source, int64_t length, RowOfBlock target) {
  for (int64_t i = 0; i < length; ++i, target.block += target.height * sizeof(Bits)) {
    target.set(0, load_unaligned<Bits>(source + i * sizeof(Bits)));
  }
}

// The kernel clears a page when it is first written. Threads that meet in a huge page would each clear one of their
// own.
void touch_huge_pages(std::byte* first, const std::byte* end, ThreadPool& pool) {
  pool.for_each(ceil_div<int64_t>(end - first, kHugePage),
                [&](int64_t page, int /*thread*/) { first[page * kHugePage] = {}; });
}

}  // namespace

Weight::Weight(const HostTensor& matrix, const Product& product, size_t panel_bytes, std::shared_ptr<std::byte> memory)
    : Buffer(memory.get(), ceil_div<int64_t>(matrix.shape.rows(), product.panel_rows) * panel_bytes, true),
      type_(matrix.type),
      length_(matrix.shape[0]),
      rows_(matrix.shape.rows()),
      product_(product),
      panel_bytes_(panel_bytes),
      memory_(std::move(memory)) {}

std::unique_ptr<Weight> Weight::load(const HostTensor& matrix, WeightArena& arena, ThreadPool& pool) {
  const int64_t length = matrix.shape[0];
  const int64_t rows = matrix.shape.rows();
  require(matrix.type != Type::I32 && length > 0 && length % type_info(matrix.type).block == 0 &&
              matrix.bytes.size() == byte_size(matrix.type, matrix.shape),
          "{}: {} bytes of {} {} are not a weight matrix", matrix.name, matrix.bytes.size(), matrix.type, matrix.shape);
  const Product product = product_for(matrix.type);
  const size_t panel_bytes = ceil_div<int64_t>(length, product.block) * product.block_bytes;
  auto weight = std::make_unique<Weight>(matrix, product, panel_bytes,
                                         arena.allocate(ceil_div<int64_t>(rows, product.panel_rows) * panel_bytes));

  const auto row_bytes = static_cast<int64_t>(byte_size(matrix.type, length));
  const int64_t task_rows = round_up<int64_t>(ceil_div(kTaskBytes, row_bytes), product.panel_rows);
  const int64_t batch_rows = round_up(ceil_div(kBatchBytes, row_bytes), task_rows);
  for (int64_t first = 0; first < rows; first += batch_rows) {
    const int64_t count = std::min(batch_rows, rows - first);
    touch_huge_pages(weight->panel(first), weight->panel(first + count), pool);
    pool.for_each(ceil_div(count, task_rows), [&](int64_t task, int /*thread*/) {
      for (int64_t row = first + task * task_rows; row < first + std::min(count, (task + 1) * task_rows); ++row) {
        weight->write_row(row, matrix.bytes.data() + row * row_bytes);
      }
    });
    if (matrix.mapped) drop_resident_pages(matrix.bytes.subspan(first * row_bytes, count * row_bytes));
  }
  return weight;
}

void Weight::write_row(int64_t row, const std::byte* source) {
  RowOfBlock target{panel(row), product_.panel_rows, row % product_.panel_rows};
  if (type_ == Type::F32) return write_floats<uint32_t>(source, length_, target);
  if (!is_quantized(type_)) return write_floats<uint16_t>(source, length_, target);
  visit_affine(type_, [&]<class Format>(Format) {
    const auto* block = reinterpret_cast<const uint8_t*>(source);
    for (int64_t i = 0; i < length_; i += Format::kAffine.block) {
      write_block<Format>(block, RowOfBlock(target));
      block += Format::kBytes;
      target.block += product_.block_bytes;
    }
  });
}

void Weight::read_row(int64_t row, float* values) const {
  RowOfBlock source{panel(row), product_.panel_rows, row % product_.panel_rows};
  if (is_quantized(type_)) {
    Affine affine{};
    visit_affine(type_, [&]<class Format>(Format) { affine = Format::kAffine; });
    for (int64_t i = 0; i < length_; i += affine.block, source.block += product_.block_bytes) {
      read_block(affine, source, values + i);
    }
    return;
  }
  for (int64_t i = 0; i < length_; ++i, source.block += product_.block_bytes / kFloatBlock) {
    values[i] = type_ == Type::F32   ? source.get<float>(0)
                : type_ == Type::F16 ? from_f16(source.get<uint16_t>(0))
                                     : from_bf16(source.get<uint16_t>(0));
  }
}

}  // namespace wayra::cpu
