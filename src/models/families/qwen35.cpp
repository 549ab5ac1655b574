// Qwen3.5, dense or with experts: Qwen3-Next's design. GGUF files order a delta net's heads so that they take the key
// heads in turn.

#include <algorithm>

#include "models/families/qwen_hybrid.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) { return qwen_hybrid::assemble(parts, true); }

// After `first` indices that stay: the first head of each key head, then the second of each, and so on.
Selection tiled_heads(const layer::DeltaNetSizes& sizes, int64_t first, int64_t head_size) {
  const int64_t group = sizes.heads / sizes.key_heads;
  Selection order{{0, first}};
  for (int64_t i = 0; i < group; ++i)
    order.push_back({first + i * head_size, head_size, sizes.key_heads, group * head_size});
  return order;
}

void convert(Checkpoint& checkpoint) {
  const layer::DeltaNetSizes sizes = qwen_hybrid::convert(checkpoint);
  const Config rope = rope_parameters(checkpoint.config()).with_defaults(R"({"mrope_section": [11, 11, 10]})");
  std::vector<int32_t> sections;
  for (const float pairs : rope.numbers("mrope_section"))
    sections.push_back(static_cast<int32_t>(std::clamp<float>(pairs, 0, kMaxHeadSize)));
  sections.resize(4);
  checkpoint.set_value("rope.dimension_sections", std::move(sections));

  if (sizes.heads == sizes.key_heads) return;
  for (const char* name : {"blk.#.attn_qkv", "blk.#.ssm_conv1d"}) {
    checkpoint.reorder(name, 1, tiled_heads(sizes, 2 * sizes.keys(), sizes.value_size));
  }
  checkpoint.reorder("blk.#.attn_gate", 1, tiled_heads(sizes, 0, sizes.value_size));
  checkpoint.reorder("blk.#.ssm_out", 0, tiled_heads(sizes, 0, sizes.value_size));
  for (const char* name : {"blk.#.ssm_alpha", "blk.#.ssm_beta"}) checkpoint.reorder(name, 1, tiled_heads(sizes, 0, 1));
  for (const char* name : {"blk.#.ssm_a", "blk.#.ssm_dt"}) checkpoint.reorder(name, 0, tiled_heads(sizes, 0, 1));
}

}  // namespace

extern const Family kQwen35{"qwen35", {"qwen3_5", "qwen3_5_text"}, assemble, convert};
extern const Family kQwen35Moe{"qwen35moe", {"qwen3_5_moe", "qwen3_5_moe_text"}, assemble, convert};

}  // namespace wayra
