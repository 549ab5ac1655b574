// Qwen2 and Qwen2.5: Llama with biases on q, k and v, and with RoPE pairing the two halves of a head.

#include <algorithm>

#include "models/family.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) { return assemble_llama(parts, {.rope = parts.rope(op::Rope::Pairing::halves)}); }

}  // namespace

void convert_qwen2(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  require_silu(config);
  convert_decoder(checkpoint);
  convert_rope(checkpoint, {rope_parameters(config), head_size_of(config)});
  if (!config.flag("use_sliding_window", false) || config.is_null("sliding_window")) return;

  // GGUF gives these families one window for all layers, or none.
  const int64_t layers = config.count("num_hidden_layers");
  const int64_t sliding = config.has("layer_types")
                              ? std::ranges::count(config.texts("layer_types"), "sliding_attention")
                              : layers - config.natural("max_window_layers", 28);
  if (sliding <= 0) return;
  if (sliding != layers) config.refuse("use_sliding_window");
  checkpoint.set("attention.sliding_window", config.count("sliding_window", 4096));
}

extern const Family kQwen2{"qwen2", {"qwen2"}, assemble, convert_qwen2};

}  // namespace wayra
