#include "backends/cuda/weight_loader.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/weight.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace wayra::cuda {
namespace {

constexpr size_t kStageBytes = size_t{16} << 20;
constexpr size_t kTaskBytes = size_t{512} << 10;
constexpr size_t kRepackBytes = size_t{48} << 20;  // enough tiles to fill the GPU

}  // namespace

TiledWeight::TiledWeight(const Gpu& gpu, const TiledMatrix& sizes)
    : DeviceMemory(
          gpu,
          sizes.bytes() + sizes.codebook_bytes + (static_cast<size_t>(sizes.tiles()) * kTileRows + 1) * sizeof(float),
          true),
      matrix_(sizes) {
  matrix_.data = address();
  matrix_.codebook = address() + sizes.bytes();
  matrix_.row_scales = reinterpret_cast<float*>(address() + sizes.bytes() + sizes.codebook_bytes);
  matrix_.largest_row_norm = matrix_.row_scales + static_cast<size_t>(sizes.tiles()) * kTileRows;
  check(cudaMemsetAsync(matrix_.largest_row_norm, 0, sizeof(float), gpu.stream), "clearing memory");
}

FloatWeight::FloatWeight(const Gpu& gpu, const Shape& shape)
    : DeviceMemory(gpu, byte_size(Type::F32, shape), true), gpu_(gpu), shape_(shape) {}

const TiledMatrix& FloatWeight::rounded() const {
  if (!rounded_) {
    rounded_ = std::make_unique<TiledWeight>(
        gpu_, describe_tiles(Type::F32, static_cast<int>(shape_.rows()), static_cast<int>(shape_[0])));
    enqueue(gpu_, repack_tiles(gpu_, rounded_->matrix(), address(), 0, rounded_->matrix().tiles()));
  }
  return rounded_->matrix();
}

WeightLoader::WeightLoader(const Gpu& gpu, int threads) : gpu_(gpu), pool_(threads) {
  for (Stage& stage : stages_) stage = {allocate_pinned(kStageBytes), make_event()};
}

WeightLoader::~WeightLoader() { cudaStreamSynchronize(gpu_.stream); }

void WeightLoader::send(std::span<const std::byte> bytes, std::byte* destination, bool mapped) {
  for (size_t first = 0; first < bytes.size(); first += kStageBytes) {
    const auto piece = bytes.subspan(first, std::min(kStageBytes, bytes.size() - first));
    const Stage& stage = stages_[next_stage_++ % stages_.size()];
    await(stage.sent);
    pool_.for_each(static_cast<int64_t>(ceil_div(piece.size(), kTaskBytes)), [&](int64_t task, int /*thread*/) {
      const size_t start = task * kTaskBytes;
      std::memcpy(stage.memory.get() + start, &piece[start], std::min(kTaskBytes, piece.size() - start));
    });
    check(cudaMemcpyAsync(destination + first, stage.memory.get(), piece.size(), cudaMemcpyHostToDevice, gpu_.stream),
          "loading weights");
    record(gpu_, stage.sent);
    if (mapped) drop_resident_pages(piece);
  }
}

std::unique_ptr<Buffer> WeightLoader::load(const HostTensor& matrix) {
  if (matrix.type == Type::F32) {
    auto memory = std::make_unique<FloatWeight>(gpu_, matrix.shape);
    send(matrix.bytes, memory->address(), matrix.mapped);
    return memory;
  }
  require(matrix.shape[0] <= kMaxExtent && matrix.shape.rows() <= kMaxExtent,
          "{} is {}, but a matrix on a CUDA device has at most {} rows and columns", matrix.name, matrix.shape,
          kMaxExtent);
  auto weight = std::make_unique<TiledWeight>(
      gpu_, describe_tiles(matrix.type, static_cast<int>(matrix.shape.rows()), static_cast<int>(matrix.shape[0])));
  if (matrix.bytes.empty()) return weight;
  send(tiled_codebook(matrix.type), weight->address() + weight->matrix().bytes(), false);

  const size_t tile_bytes = byte_size(matrix.type, {matrix.shape[0], kTileRows});
  const int tiles = weight->matrix().tiles();
  const int tiles_at_once = static_cast<int>(std::clamp<size_t>(kRepackBytes / tile_bytes, 1, tiles));
  if (!file_rows_ || file_rows_->bytes() < tile_bytes)
    file_rows_ = std::make_unique<DeviceMemory>(gpu_, std::max(kRepackBytes, tile_bytes));
  for (int first = 0; first < tiles; first += tiles_at_once) {
    const auto rest = matrix.bytes.subspan(first * tile_bytes);
    send(rest.first(std::min(rest.size(), tiles_at_once * tile_bytes)), file_rows_->address(), matrix.mapped);
    enqueue(gpu_,
            repack_tiles(gpu_, weight->matrix(), file_rows_->address(), first, std::min(tiles_at_once, tiles - first)));
  }
  return weight;
}

}  // namespace wayra::cuda
