// Qwen3: Qwen2 without its biases, and with an RMS norm on each head of q and k before RoPE.

#include "models/family.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) {
  layer::Decoder model = assemble_llama(parts, op::Rope::Pairing::halves);
  for (int i = 0; i < parts.blocks(); ++i) {
    model.blocks[i].attention.query_norm = parts.head_rms_norm(Parts::name(i, "attn_q_norm"));
    model.blocks[i].attention.key_norm = parts.head_rms_norm(Parts::name(i, "attn_k_norm"));
  }
  return model;
}

}  // namespace

extern const Family kQwen3{"qwen3", {"qwen3"}, assemble, convert_qwen_style};

}  // namespace wayra
