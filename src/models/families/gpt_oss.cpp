// gpt-oss: experts with biases and a clamped SwiGLU, a window on every other layer, and a sink for each head.

#include "models/experts.h"
#include "models/family.h"
#include "models/mxfp4_import.h"

namespace wayra {
namespace {

constexpr int kWindowPeriod = 2;

layer::Decoder assemble(Parts& parts) {
  const AttentionForm form{.rope = parts.rope(op::Rope::Pairing::halves, YarnForm{.truncates = false}),
                           .window_period = kWindowPeriod,
                           .default_window = 128};
  return parts.decoder([&](int i) -> layer::Block {
    const layer::Norm norm = parts.rms_norm(Parts::name(i, "attn_norm"));
    layer::Attention attention = parts.attention(i, form);
    attention.sinks = parts.weights().vector(Parts::name(i, "attn_sinks.weight"), attention.heads);
    const layer::Experts experts = read_experts(parts, i, parts.rms_norm(Parts::name(i, "post_attention_norm")),
                                                {.activation = nullptr, .bias = Bias::required});
    return {.mixer_norm = norm,
            .mixer = attention,
            .feed_forward = [experts](const Tensor& x, const layer::Pass& /*pass*/) { return x + experts(x); }};
  });
}

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.self_attn.sinks", "blk.#.attn_sinks.weight"},
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
    {"layers.#.mlp.router", "blk.#.ffn_gate_inp"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.interleaved.weight"},
    {"layers.#.mlp.experts.gate_up_proj_bias", "blk.#.interleaved.bias"},
    {"layers.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias"},
};

void convert(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"head_dim": 64, "rope_theta": 150000, "rms_norm_eps": 1e-5, "sliding_window": 128})");
  const Config& config = checkpoint.config();
  if (config.number("swiglu_limit", 7) != 7) config.refuse("swiglu_limit");
  const bool is_mxfp4 = config.has("quantization_config");
  if (is_mxfp4) {
    for (HostTensor& tensor : read_mxfp4_tensors(checkpoint.folder())) checkpoint.add(std::move(tensor));
  }
  convert_decoder(checkpoint, kNames);
  convert_rope(checkpoint, {rope_parameters(config), head_size_of(config)});
  convert_windows(checkpoint, kWindowPeriod);
  convert_experts(checkpoint, "intermediate_size");
  if (!is_mxfp4) {
    for (const char* name : {"blk.#.interleaved", "blk.#.ffn_down_exps"}) checkpoint.transpose(name);
  }
  const int64_t hidden = config.count("intermediate_size");
  checkpoint.split("blk.#.interleaved",
                   {{"blk.#.ffn_gate_exps", {{0, 1, hidden, 2}}}, {"blk.#.ffn_up_exps", {{1, 1, hidden, 2}}}});
}

}  // namespace

extern const Family kGptOss{"gpt-oss", {"gpt_oss"}, assemble, convert};

}  // namespace wayra
