#include "models/mxfp4_import.h"

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/printable.h"
#include "formats/safetensors.h"
#include "models/rearrange.h"

namespace wayra {
namespace {

constexpr int kCodeBytes = 16;  // of a block

// A checkpoint's byte holds two adjacent codes; GGUF's holds one from each half of the block, after the block's scale.
HostTensor join(const std::string& name, const safetensors::Bytes& blocks, const safetensors::Bytes& scales) {
  const Shape& counts = scales.shape;
  require(counts[3] == 1 && blocks.shape == Shape(kCodeBytes, counts[0], counts[1], counts[2]),
          "{}_blocks has the shape {}, which does not fit its scales {}", printable(name), blocks.shape, counts);
  BlankTensor result(name, Type::MXFP4, {counts[0] * 2 * kCodeBytes, counts[1], counts[2]});
  const std::byte* codes = blocks.bytes.data();
  for (const std::byte scale : scales.bytes) {
    *result.bytes++ = scale;
    for (int i = 0; i < kCodeBytes / 2; ++i) {
      const std::byte first = codes[i];
      const std::byte second = codes[i + kCodeBytes / 2];
      *result.bytes++ = (first & std::byte{0x0F}) | second << 4;
      *result.bytes++ = first >> 4 | (second & std::byte{0xF0});
    }
    codes += kCodeBytes;
  }
  drop_resident_pages(blocks.bytes);
  return result.tensor;
}

}  // namespace

std::vector<HostTensor> read_mxfp4_tensors(const std::filesystem::path& folder) {
  constexpr std::string_view kBlocks = "_blocks";
  const std::map<std::string, safetensors::Bytes> stored = safetensors::read_byte_tensors(folder);
  std::vector<HostTensor> tensors;
  for (const auto& [stored_name, blocks] : stored) {
    if (!stored_name.ends_with(kBlocks)) continue;
    const std::string name = stored_name.substr(0, stored_name.size() - kBlocks.size());
    const auto scales = stored.find(name + "_scales");
    require(scales != stored.end(), "the tensor {}_scales is missing", printable(name));
    tensors.push_back(join(name, blocks, scales->second));
  }
  return tensors;
}

}  // namespace wayra
