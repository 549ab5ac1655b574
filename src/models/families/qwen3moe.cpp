// Qwen3 with a mixture of experts in place of each MLP.

#include "models/family.h"

namespace wayra {
namespace {

void convert(Checkpoint& checkpoint) {
  // Here a window is on every layer.
  checkpoint.assume(R"({"norm_topk_prob": false, "max_window_layers": 0})");
  if (checkpoint.config().flag("use_sliding_window", false) && checkpoint.config().natural("max_window_layers") > 0) {
    checkpoint.config().refuse("max_window_layers");
  }
  convert_qwen2(checkpoint);
  convert_qwen_experts(checkpoint);
}

}  // namespace

void convert_qwen_experts(Checkpoint& checkpoint) {
  convert_experts(checkpoint, "moe_intermediate_size");
  if (!checkpoint.config().flag("norm_topk_prob", true)) checkpoint.set_value("expert_weights_norm", false);
}

extern const Family kQwen3Moe{"qwen3moe", {"qwen3_moe"}, assemble_qwen3, convert};

}  // namespace wayra
