// Qwen3: Qwen2 without its biases, and with an RMS norm on each head of q and k before RoPE.

#include "models/family.h"

namespace wayra {

layer::Decoder assemble_qwen3(Parts& parts) {
  return assemble_llama(parts, {.rope = parts.rope(op::Rope::Pairing::halves), .head_norms = true});
}

extern const Family kQwen3{"qwen3", {"qwen3"}, assemble_qwen3, convert_qwen2};

}  // namespace wayra
