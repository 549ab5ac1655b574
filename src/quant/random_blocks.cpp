#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "base/small_float.h"
#include "quant/block_format.h"
#include "quant/convert.h"

namespace wayra {
namespace {

// Writes a field of a format that has only readers. It finds the field's bits by setting those of a block in turn.
class FieldWriter {
 public:
  template <class Read>
  FieldWriter(const BlockFormat& format, const Read& read) {
    std::vector<uint8_t> block(format.bytes);
    BlockParts parts{};
    format.unpack(block.data(), parts);
    blank_ = read(parts);
    for (int bit = 0; bit < 8 * format.bytes; ++bit) {
      block[bit / 8] = 1 << bit % 8;
      format.unpack(block.data(), parts);
      if (read(parts) != blank_) bits_.push_back({bit, read(parts) ^ blank_});
      block[bit / 8] = 0;
    }
  }

  void write(int value, uint8_t* block) const {
    for (const auto [place, mask] : bits_) {
      block[place / 8] &= ~(1 << place % 8);
      if (((value ^ blank_) & mask) != 0) block[place / 8] |= 1 << place % 8;
    }
  }

 private:
  struct Bit {
    int place, mask;  // in the block, and in the field
  };

  int blank_;
  std::vector<Bit> bits_;
};

// Of a random block whose scale is 1 and whose offset is 0.
float unit_deviation(const BlockFormat& format, const uint8_t* block) {
  BlockParts parts;
  format.unpack(block, parts);
  parts.scale = kHalfOne;
  parts.offset = 0;
  Affine affine = format.affine;
  if (affine.scaling != Scaling::Half) std::ranges::fill(parts.sub_scales, 1);
  affine.scaling = Scaling::Half;
  float weights[BlockParts::kMaxBlock];
  expand_block(affine, parts, weights);
  float squares = 0;
  for (int i = 0; i < affine.block; ++i) squares += weights[i] * weights[i];
  return std::max(std::sqrt(squares / static_cast<float>(affine.block)), 0.5F);
}

int small_float_near(const Affine& affine, float step) {
  int byte = 1;
  while (byte < (affine.scaling == Scaling::E8M0 ? 254 : 126) && step_of(affine, 1, byte + 1) <= 1.2F * step) ++byte;
  return byte;
}

}  // namespace

void random_blocks(Type type, uint32_t seed, float deviation, std::span<std::byte> bytes) {
  std::mt19937 random(seed);
  const auto between = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  if (!is_quantized(type)) {
    std::vector<float> values(bytes.size() / type_info(type).bytes);
    for (float& value : values) value = deviation * between(-1.73F, 1.73F);
    quantize(type, values, bytes.data());
    return;
  }
  const BlockFormat& format = block_format(type);
  const Affine& affine = format.affine;
  const FieldWriter scale(format, [](const BlockParts& parts) { return parts.scale; });
  const FieldWriter offset(format, [](const BlockParts& parts) { return parts.offset; });
  std::vector<FieldWriter> small_floats;
  for (int group = 0; affine.scaling != Scaling::Half && group < affine.block / affine.group; ++group) {
    small_floats.emplace_back(format, [group](const BlockParts& parts) { return parts.sub_scales[group]; });
  }
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  for (size_t first = 0; first < bytes.size(); first += format.bytes) {
    auto* block = reinterpret_cast<uint8_t*>(&bytes[first]);
    const float size = deviation / unit_deviation(format, block);
    const float step = size * between(0.6F, 1.4F) * (random() % 2 == 0 ? 1.0F : -1.0F);
    scale.write(to_f16(step), block);
    offset.write(to_f16(-step * std::ldexp(between(0.4F, 0.6F), affine.bits)), block);
    for (const FieldWriter& field : small_floats) field.write(small_float_near(affine, size * between(0.5F, 2)), block);
  }
}

}  // namespace wayra
