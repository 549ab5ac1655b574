#include "backends/portable/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/small_float.h"
#include "base/thread_pool.h"
#include "quant/block_format.h"

namespace wayra::portable {
namespace {

constexpr int kMaxRunWords = kRunColumns;
constexpr int kSignsOfRun = 28;                              // with 7 sign bits
constexpr size_t kWordBytes = kTileRows * sizeof(uint32_t);  // of a word for each row

using RunWords = std::array<uint32_t, kMaxRunWords>;

// What a grid's run has beyond the low byte of each code.
int high_code_bits(const Format& format) {
  return format.family == kFamilyGrid ? (format.bits - 8) * (kRunColumns / format.width) : 0;
}

int sub_scale_bits(const Format& format) { return format.sub_bits * format.run_groups; }

void describe_codes(const Affine& affine, Format& format) {
  format.family = affine.is_grid() ? kFamilyGrid : affine.is_table() && affine.bits > 1 ? kFamilyTable : kFamilyLinear;
  format.zero = affine.bits == 8 ? 0 : affine.zero;
  format.run_words = affine.is_grid() ? 8 / affine.width + (affine.sign_bits > 0 ? 1 : 0) : affine.bits;
  if (affine.is_table() && affine.bits == 1) {
    const auto values = codebook_values(affine.codebook);
    format.zero = -values[0];
    format.gain = values[1] - values[0];
  }
}

void describe_scales(const BlockFormat& source, Format& format) {
  const Affine& affine = source.affine;
  if (affine.scaling != Scaling::Half) {
    format.scaling = affine.scaling == Scaling::E8M0 ? kScalingE8M0 : kScalingE4M3;
    format.sub_bits = 8;
  } else {
    format.scale_bits = affine.has_offset ? 32 : 16;
    format.sub_lowest = source.sub_range.lowest;
    format.sub_step = affine.is_grid() ? 2 : 1;  // a grid's sub-scales are odd
    format.sub_bits = std::bit_width<unsigned>((source.sub_range.highest - format.sub_lowest) / format.sub_step);
  }
  format.detail_bits = sub_scale_bits(format) * (affine.has_offset ? 2 : 1) + high_code_bits(format);
  if (affine.sign_bits == 7) format.detail_bits -= 32 - kSignsOfRun;
  format.header_words = ceil_div((format.scale_bits / format.scale_runs + format.detail_bits) * kBlockRuns, 32);
}

Format describe(Type type) {
  if (type == Type::F32) return {.family = kFamilyF32, .scale_runs = 1, .run_words = kRunColumns};
  if (is_float(type))
    return {.family = type == Type::F16 ? kFamilyF16 : kFamilyBf16, .scale_runs = 1, .run_words = kRunColumns / 2};
  const BlockFormat& source = block_format(type);
  const Affine& affine = source.affine;
  Format format{.bits = affine.bits,
                .gain = 1,
                .width = affine.width,
                .sign_bits = affine.sign_bits,
                .shift = affine.shift,
                .scale_runs = affine.block / kRunColumns,
                .run_groups = affine.group < kRunColumns ? 2 : 1,
                .sub_step = 1};
  describe_codes(affine, format);
  describe_scales(source, format);
  return format;
}

std::vector<int8_t> codebook_of(Type type, const Format& format) {
  if (format.family != kFamilyTable && format.family != kFamilyGrid) return {};
  const auto values = codebook_values(block_format(type).affine.codebook);
  if (format.family == kFamilyGrid) return {values.begin(), values.end()};
  std::vector<int8_t> pairs;
  for (int byte = 0; byte < 256; ++byte) pairs.insert(pairs.end(), {values[byte & 15], values[byte >> 4]});
  return pairs;
}

void pack_linear(const uint8_t* codes, int bits, int zero, RunWords& words) {
  if (bits == 8) {
    auto* values = reinterpret_cast<uint8_t*>(words.data());
    for (int i = 0; i < kRunColumns; ++i) values[i] = static_cast<uint8_t>(codes[i] - zero);
    return;
  }
  auto rest = load_unaligned<std::array<uint32_t, 8>>(codes);
  uint32_t* plane = words.data();
  const auto take = [&]<int kBits>() {
    if ((bits & kBits) == 0) return;
    constexpr int kShare = 8 / kBits;
    for (int j = 0; j < kBits; ++j) {
      uint32_t word = 0;
      for (int i = 0; i < kShare; ++i) word |= (rest[j * kShare + i] & 0x01010101U * ((1 << kBits) - 1)) << (i * kBits);
      *plane++ = word;
    }
    for (uint32_t& word : rest) word >>= kBits;
  };
  take.operator()<4>();
  take.operator()<2>();
  take.operator()<1>();
}

// On the magnitude of a block's weights, whose values are signed bytes.
float bound_of(const BlockFormat& source, const BlockParts& parts) {
  const Affine& affine = source.affine;
  if (affine.scaling == Scaling::Half) {
    const int sub_scale = std::max({1, -source.sub_range.lowest, +source.sub_range.highest});
    const float offset = affine.has_offset ? std::abs(from_f16(parts.offset)) * static_cast<float>(sub_scale) : 0;
    return step_of(affine, std::abs(from_f16(parts.scale)), sub_scale) * 128 + offset;
  }
  float step = 0;
  for (int i = 0; i < affine.block / affine.group; ++i) {
    step = std::max(step, step_of(affine, 1, static_cast<uint8_t>(parts.sub_scales[i])));
  }
  return step * 128;
}

// Magnitudes are in the order of their bits.
float bound_of_halves(Type type, std::span<const std::byte> values) {
  int16_t largest = 0;
  for (size_t i = 0; i < values.size(); i += 2) {
    largest = std::max(largest, static_cast<int16_t>(load_unaligned<int16_t>(&values[i]) & 0x7fff));
  }
  return type == Type::F16 ? from_f16(largest) : from_bf16(largest);
}

// Writes one row of a tile.
class RowPacker {
 public:
  RowPacker(const Format& format, std::byte* tile, int row) : format_(format), tile_(tile), row_(row) {}

  void pack_floats(std::span<const std::byte> values) {
    const size_t run_bytes = format_.run_words * sizeof(uint32_t);
    for (size_t first = 0; first < values.size(); first += run_bytes) {
      RunWords words{};
      std::memcpy(words.data(), &values[first], std::min(run_bytes, values.size() - first));
      add_run(words);
    }
  }

  void pack_blocks(const BlockFormat& source, std::span<const std::byte> blocks) {
    BlockParts parts;
    for (size_t first = 0; first < blocks.size(); first += source.bytes) {
      source.unpack(reinterpret_cast<const uint8_t*>(&blocks[first]), parts);
      bound_ = std::max(bound_, bound_of(source, parts));
      const uint32_t scale = parts.scale | (source.affine.has_offset ? uint32_t{parts.offset} << 16 : 0);
      if (format_.scale_bits > 0) add_to_header(runs_ % kBlockRuns / format_.scale_runs * format_.scale_bits, scale);
      for (int run = 0; run < format_.scale_runs; ++run) pack_run(source.affine, parts, run);
    }
  }

  float bound() const { return bound_; }

 private:
  void pack_run(const Affine& affine, const BlockParts& parts, int run) {
    RunWords words;
    uint32_t details = sub_values(affine, parts, run);
    const uint8_t* codes = parts.codes + ptrdiff_t{run} * kRunColumns;
    if (format_.family == kFamilyLinear) {
      pack_linear(codes, affine.bits, affine.zero, words);
    } else if (format_.family == kFamilyTable) {
      auto* pairs = reinterpret_cast<uint8_t*>(words.data());
      for (size_t i = 0; i < kRunColumns / 2; ++i)
        pairs[i] = static_cast<uint8_t>(codes[2 * i] | codes[2 * i + 1] << 4);
    } else {
      details = pack_grid(parts, run, details, words);
    }
    const int first = format_.scale_bits * kBlockRuns / format_.scale_runs;
    if (format_.detail_bits > 0) add_to_header(first + runs_ % kBlockRuns * format_.detail_bits, details);
    add_run(words);
  }

  uint32_t sub_values(const Affine& affine, const BlockParts& parts, int run) const {
    if (format_.sub_bits == 0) return 0;
    uint32_t details = 0;
    for (int i = 0; i < format_.run_groups; ++i) {
      const int group = run * format_.run_groups + i;
      const uint32_t field =
          static_cast<uint8_t>(parts.sub_scales[group] - format_.sub_lowest) >> (format_.sub_step - 1);
      details |= field << (i * format_.sub_bits);
      if (affine.has_offset) details |= parts.sub_offsets[group] << ((format_.run_groups + i) * format_.sub_bits);
    }
    return details;
  }

  // Returns the details that are left for the header.
  uint32_t pack_grid(const BlockParts& parts, int run, uint32_t details, RunWords& words) const {
    const int count = kRunColumns / format_.width;
    std::fill_n(words.begin(), 3, 0);
    for (int i = 0; i < count; ++i) {
      const uint32_t code = parts.entries[run * count + i];
      words[i / 4] |= (code & 255) << (i % 4 * 8);
      details |= code >> 8 << (sub_scale_bits(format_) + i * (format_.bits - 8));
    }
    uint32_t& signs = words[count / 4];
    for (int i = 0; i < 4; ++i)
      signs |= (parts.signs[run * 4 + i] & ((1U << format_.sign_bits) - 1)) << (i * format_.sign_bits);
    if (format_.sign_bits != 7) return details;
    signs |= details >> format_.detail_bits << kSignsOfRun;
    return details & ((1U << format_.detail_bits) - 1);
  }

  std::byte* block() const {
    return tile_ + runs_ / kBlockRuns * (format_.header_words + kBlockRuns * format_.run_words) * kWordBytes;
  }

  void add_to_header(int64_t bit, uint32_t field) {
    auto* word = reinterpret_cast<uint32_t*>(block() + bit / 32 * kWordBytes) + row_;
    const uint64_t both = uint64_t{field} << (bit % 32);
    word[0] |= static_cast<uint32_t>(both);
    if (both >> 32 != 0) word[kTileRows] |= both >> 32;
  }

  void add_run(const RunWords& words) {
    std::byte* run = block() + (format_.header_words + runs_ % kBlockRuns * format_.run_words) * kWordBytes;
    int done = 0;
    const auto add_pieces = [&]<int kWords>() {
      constexpr size_t kBytes = kWords * sizeof(uint32_t);
      for (; done + kWords <= format_.run_words; done += kWords)
        std::memcpy(run + done * kWordBytes + row_ * kBytes, &words[done], kBytes);
    };
    add_pieces.operator()<4>();
    add_pieces.operator()<2>();
    add_pieces.operator()<1>();
    ++runs_;
  }

  const Format format_;
  std::byte* tile_;
  int row_;
  size_t runs_ = 0;
  float bound_ = 0;
};

// The first of the tensor's rows that lies in `tile` or after it.
size_t first_row(const HostTensor& matrix, const WeightLayout& layout, size_t tile) {
  return tile / layout.tiles * matrix.shape[1] + tile % layout.tiles * kTileRows;
}

std::span<const std::byte> file_rows(const HostTensor& matrix, const WeightLayout& layout, size_t first_tile,
                                     size_t tiles) {
  const size_t row_bytes = byte_size(matrix.type, matrix.shape[0]);
  const size_t first = first_row(matrix, layout, first_tile);
  return matrix.bytes.subspan(first * row_bytes, (first_row(matrix, layout, first_tile + tiles) - first) * row_bytes);
}

void pack_tile(const HostTensor& matrix, const WeightLayout& layout, size_t tile, std::byte* into) {
  std::memset(into, 0, layout.tile_bytes);
  const size_t row_bytes = byte_size(matrix.type, matrix.shape[0]);
  auto rows = file_rows(matrix, layout, tile, 1);
  for (int row = 0; !rows.empty(); ++row, rows = rows.subspan(row_bytes)) {
    RowPacker packer(layout.format, into, row);
    if (is_float(matrix.type)) {
      packer.pack_floats(rows.first(row_bytes));
    } else {
      packer.pack_blocks(block_format(matrix.type), rows.first(row_bytes));
    }
    const bool halves = matrix.type == Type::F16 || matrix.type == Type::BF16;  // nothing asks for F32's bound
    store_unaligned(into + layout.tile_bytes - kBoundWords * kWordBytes + row * sizeof(float),
                    halves ? bound_of_halves(matrix.type, rows.first(row_bytes)) : packer.bound());
  }
}

Constants constants_of(const Format& format, int first, Constants constants = {}) {
  const auto fields = std::bit_cast<std::array<int, sizeof format / sizeof(int)>>(format);
  static_assert(fields.size() <= 4 * size_t{kFormatConstants});
  for (size_t i = 0; i < fields.size(); ++i) constants[first + i / 4] |= (fields[i] & 255) << (i % 4 * 8);
  return constants;
}

// What lies before the tiles: the format, and the codebook.
std::vector<std::byte> preface_of(Type type, const Format& format) {
  const std::vector<int8_t> codebook = codebook_of(type, format);
  std::vector<std::byte> preface(kFormatBytes + codebook.size());
  store_unaligned(preface.data(), constants_of(format, 0));
  std::ranges::copy(std::as_bytes(std::span(codebook)), preface.begin() + kFormatBytes);
  return preface;
}

// Some at a time, so that the host holds no copy of the whole.
void upload_tiles(const HostTensor& matrix, ThreadPool& pool, Device& device, Buffer& buffer, size_t offset) {
  constexpr size_t kBatchBytes = size_t{16} << 20;
  if (matrix.bytes.empty()) return;
  const WeightLayout layout(matrix.type, matrix.shape);
  const size_t all_tiles = layout.tiles * layout.matrices;
  const size_t batch_tiles = std::clamp<size_t>(kBatchBytes / layout.tile_bytes, 1, all_tiles);
  const auto batch = std::make_unique_for_overwrite<std::byte[]>(batch_tiles * layout.tile_bytes);
  for (size_t first = 0; first < all_tiles; first += batch_tiles) {
    const size_t tiles = std::min(batch_tiles, all_tiles - first);
    pool.for_each(static_cast<int64_t>(tiles), [&](int64_t tile, int /*thread*/) {
      pack_tile(matrix, layout, first + tile, &batch[tile * layout.tile_bytes]);
    });
    device.upload(buffer, offset + first * layout.tile_bytes, {batch.get(), tiles * layout.tile_bytes});
    if (matrix.mapped) drop_resident_pages(file_rows(matrix, layout, first, tiles));
  }
}

std::unique_ptr<Buffer> load_part(const HostTensor& whole, int64_t first_row, int64_t rows, Device& device,
                                  ThreadPool& pool) {
  const WeightLayout layout(whole.type, {whole.shape[0], rows, whole.shape[2], whole.shape[3]});
  const std::vector<std::byte> preface = preface_of(whole.type, layout.format);
  std::unique_ptr<Buffer> buffer = device.allocate(kFormatBytes + layout.bytes());
  device.upload(*buffer, 0, preface);
  if (rows == whole.shape[1]) {
    upload_tiles(whole, pool, device, *buffer, preface.size());
    return buffer;
  }
  HostTensor matrix = whole;
  matrix.shape = {whole.shape[0], rows};
  const size_t row_bytes = byte_size(whole.type, whole.shape[0]);
  for (size_t i = 0; i < layout.matrices; ++i) {
    matrix.bytes = whole.bytes.subspan((i * whole.shape[1] + first_row) * row_bytes, rows * row_bytes);
    upload_tiles(matrix, pool, device, *buffer, preface.size() + i * layout.matrix_bytes());
  }
  return buffer;
}

// Its address is that of its first part.
struct Weight final : Buffer {
  Weight(std::vector<std::unique_ptr<Buffer>> buffers, int64_t rows, size_t bytes)
      : Buffer(buffers[0]->address() + kFormatBytes, bytes, true), parts(std::move(buffers)), part_rows(rows) {}

  std::vector<std::unique_ptr<Buffer>> parts;
  int64_t part_rows;  // of all but the last
};

}  // namespace

WeightLayout::WeightLayout(Type type, const Shape& shape)
    : format(describe(type)), tiles(ceil_div<size_t>(shape[1], kTileRows)), matrices(shape[2] * shape[3]) {
  if (format.family == kFamilyTable) codebook_bytes = 2 * 256;
  if (format.family == kFamilyGrid) codebook_bytes = static_cast<size_t>(format.width) << format.bits;
  const size_t runs = ceil_div<size_t>(shape[0], kRunColumns);
  tile_bytes =
      (ceil_div<size_t>(runs, kBlockRuns) * format.header_words + runs * format.run_words + kBoundWords) * kWordBytes;
}

void set_format(const Limits& limits, Type type, Constants& constants, int first) {
  if (!limits.reads_formats) constants = constants_of(describe(type), first, constants);
}

std::unique_ptr<Buffer> load_weight(const HostTensor& matrix, Device& device, size_t most_bytes, ThreadPool& pool) {
  constexpr size_t kMostTiles = 1 << 15;  // the stripes of three such parts are not too many groups
  const WeightLayout layout(matrix.type, matrix.shape);
  const size_t room = most_bytes - std::min(most_bytes, kFormatBytes + layout.codebook_bytes);
  const size_t tiles = room / std::max<size_t>(layout.tile_bytes * layout.matrices, 1);
  const auto part_rows = static_cast<int64_t>(std::clamp<size_t>(tiles, 1, kMostTiles) * kTileRows);
  std::vector<std::unique_ptr<Buffer>> parts;
  for (int64_t first = 0; parts.empty() || first < matrix.shape[1]; first += part_rows)
    parts.push_back(load_part(matrix, first, std::min(part_rows, matrix.shape[1] - first), device, pool));
  return std::make_unique<Weight>(std::move(parts), part_rows, layout.bytes());
}

std::vector<WeightPart> parts_of(const Operand& weight) {
  const auto& loaded = static_cast<const Weight&>(*weight.buffer);
  std::vector<WeightPart> parts;
  for (const std::unique_ptr<Buffer>& buffer : loaded.parts) {
    const int64_t first_row = std::ssize(parts) * loaded.part_rows;
    Shape shape = weight.shape;
    shape[1] = std::min(loaded.part_rows, shape[1] - first_row);
    parts.push_back({{Layout::dense(weight.type, shape), buffer.get(), kFormatBytes}, first_row});
  }
  return parts;
}

}  // namespace wayra::portable
