// Qwen3 with a mixture of experts in place of each MLP.

#include "models/family.h"

namespace wayra {
namespace {

void convert(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"norm_topk_prob": false, "sliding_window": 4096})");
  const Config& config = checkpoint.config();
  convert_qwen2(checkpoint);
  // Here a window is on every layer, whatever max_window_layers says.
  if (config.flag("use_sliding_window", false)) {
    checkpoint.set("attention.sliding_window", config.natural("sliding_window", 0));
  }
  convert_qwen_experts(checkpoint);
}

}  // namespace

void convert_qwen_experts(Checkpoint& checkpoint) {
  convert_experts(checkpoint, "moe_intermediate_size");
  if (!checkpoint.config().flag("norm_topk_prob", true)) checkpoint.set_value("expert_weights_norm", false);
}

extern const Family kQwen3Moe{"qwen3moe", {"qwen3_moe"}, assemble_qwen3, convert};

}  // namespace wayra
