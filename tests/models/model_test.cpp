#include "models/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "file_helpers.h"
#include "models/weights.h"
#include "plan/planning_device.h"

namespace wayra {
namespace {

using Labels = std::vector<std::string>;

void add_tensor(ModelFile& file, const std::string& name, const Shape& shape, float value = 1) {
  file.tensors.push_back(make_f32_tensor(name, shape, std::vector(shape.elements(), value)));
}

void remove_tensor(ModelFile& file, const std::string& name) {
  std::erase_if(file.tensors, [&](const HostTensor& tensor) { return tensor.name == name; });
}

// Width 32, four heads of 8, feed-forward width 48, and 50 tokens.
ModelFile tiny_file(const std::string& family, uint32_t layers = 2) {
  const bool gpt2 = family == "gpt2";
  ModelFile file{.source = "tiny.gguf"};
  file.metadata.set("general.architecture", family);
  for (const auto& [key, value] : {std::pair{".block_count", layers},
                                   {".context_length", 128},
                                   {".embedding_length", 32},
                                   {".feed_forward_length", 48},
                                   {".attention.head_count", 4},
                                   {".attention.head_count_kv", gpt2 ? 4 : 2}}) {
    file.metadata.set(family + key, value);
  }
  file.metadata.set(family + (gpt2 ? ".attention.layer_norm_epsilon" : ".attention.layer_norm_rms_epsilon"), 1e-5F);

  const auto add = [&](const std::string& name, const Shape& shape, bool biased = false) {
    add_tensor(file, name + ".weight", shape);
    if (biased || gpt2) add_tensor(file, name + ".bias", shape[shape.rank() - 1]);
  };
  add_tensor(file, "token_embd.weight", {32, 50});
  if (gpt2) add_tensor(file, "position_embd.weight", {32, 128});
  add("output_norm", 32);
  for (uint32_t layer = 0; layer < layers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    for (const char* norm : {"attn_norm", "ffn_norm"}) add(block + norm, 32);
    add(block + "attn_output", {32, 32});
    add(block + "ffn_up", {32, 48});
    add(block + "ffn_down", {48, 32});
    if (gpt2) {
      add(block + "attn_qkv", {32, 96});
      continue;
    }
    add(block + "ffn_gate", {32, 48});
    add(block + "attn_q", {32, 32}, family == "qwen2");
    for (const char* part : {"attn_k", "attn_v"}) add(block + part, {32, 16}, family == "qwen2");
    if (family == "qwen3") {
      for (const char* norm : {"attn_q_norm", "attn_k_norm"}) add(block + norm, 8);
    }
  }
  return file;
}

Tensor forward(Sketch& sketch, const Model& model, int64_t tokens, int64_t outputs) {
  const auto integers = [&](int64_t count) { return sketch.input(count, Type::I32); };
  Batch batch{integers(tokens), integers(tokens)};
  const Sequences<Tensor> sequences{batch.positions, integers(2), integers(1), integers(1)};
  if (outputs < tokens) batch.output_rows = integers(outputs);
  for (const LayerMemory& layer : model.info().layers) {
    const Shape shape = std::get<PagedCache>(layer).keys(1);
    batch.layers.push_back(
        {sketch.input(shape, Type::F16), sketch.input(shape, Type::F16), integers(tokens), sequences});
  }
  return model.forward(batch);
}

TEST(Families, ALayerIsFiveSteps) {
  for (const std::string family : {"llama", "qwen2", "qwen3", "gpt2"}) {
    const bool gpt2 = family == "gpt2";
    const Labels layer{gpt2 ? "linear F32 32->96" : "linear F32+F32+F32 32->32+16+16",
                       gpt2 ? "attention F16 4/4x8" : "attention F16 4/2x8", "linear F32 32->32 residual",
                       gpt2 ? "linear F32 32->48 gelu" : "linear F32+F32 32->48 gated", "linear F32 48->32 residual"};
    for (const auto& [tokens, outputs] : {std::pair{1, 1}, {7, 7}, {7, 1}, {7, 2}}) {
      Labels expected{"GET_ROWS F32 32"};
      if (gpt2) expected.insert(expected.end(), {"GET_ROWS F32 32", "ADD F32 32"});
      for (int i = 0; i < 2; ++i) expected.insert(expected.end(), layer.begin(), layer.end());
      if (outputs < tokens) expected.insert(expected.end() - 3, 2, "GET_ROWS F32 32");
      expected.emplace_back("linear F32 32->50");

      Sketch sketch;
      const auto model = load_model(tiny_file(family), sketch.device);
      const Tensor logits = forward(sketch, *model, tokens, outputs);
      sketch.keep(logits);
      EXPECT_EQ(logits.shape, Shape(50, outputs));
      EXPECT_EQ(sketch.labels(), expected) << family << ", " << outputs << " of " << tokens;
    }
  }
}

TEST(Families, AStepWithoutLogitsEndsAtTheLastAttention) {
  Sketch sketch;
  const auto model = load_model(tiny_file("llama", 1), sketch.device);
  forward(sketch, *model, 7, 7);
  EXPECT_EQ(sketch.labels(), (Labels{"GET_ROWS F32 32", "linear F32+F32+F32 32->32+16+16", "attention F16 4/2x8"}));
}

TEST(Families, LoadsATiedEmbeddingOnceAndReportsProgress) {
  PlanningDevice device;
  std::vector<double> shares;
  const auto model = load_model(tiny_file("gpt2"), device, [&](double share) { shares.push_back(share); });
  EXPECT_EQ(device.weights_loaded, 2 + 2 * 4);
  EXPECT_TRUE(std::ranges::is_sorted(shares) && shares.front() > 0 && shares.back() == 1);
  EXPECT_TRUE(model->info().learned_positions);
  EXPECT_EQ(model->info().trained_context, 128);
}

::testing::AssertionResult is_refused(const ModelFile& file, const std::string& words) {
  return fails_saying(words, [&] { describe_model(file); });
}

TEST(ModelFiles, BadSettingsAreNamed) {
  struct Change {
    const char* key;
    Metadata::Value value;
    const char* message;
  };
  const Change changes[] = {
      {"general.architecture", std::string("mamba"),
       "tiny.gguf: the architecture 'mamba' is not implemented; these are: bert, deepseek2, gemma2, gemma3"},
      {"llama.block_count", 0U, "llama.block_count is 0, but must be from 1 to 4096"},
      {"llama.block_count", uint64_t{1} << 40, "llama.block_count is 1099511627776"},
      {"llama.block_count", 4000U, "blk.2.attn_norm.weight is missing"},
      {"llama.block_count", 1U, "blk.1.attn_k.weight (and 8 more) has no place"},
      {"llama.block_count", std::string("2"), "llama.block_count"},
      {"llama.context_length", -1, "llama.context_length is -1"},
      {"llama.embedding_length", UINT32_MAX, "llama.embedding_length is 4294967295"},
      {"llama.attention.head_count", 0U, "llama.attention.head_count is 0"},
      {"llama.attention.head_count", std::vector{4, 0}, "llama.attention.head_count is 0 for layer 1"},
      {"llama.attention.head_count_kv", std::vector{0, 2}, "head_count_kv is 0 for layer 0"},
      {"llama.attention.head_count_kv", 3U, "does not divide the 4 query heads"},
      {"llama.attention.value_length", 4U, "heads of two sizes"},
      {"llama.feed_forward_length", std::vector{48}, "has 1 values for 2 layers"},
      {"llama.feed_forward_length", 64U, "has the shape [32, 48], but the model's settings call for [32, 64]"},
      {"llama.vocab_size", 51U, "token_embd.weight has the shape [32, 50]"},
      {"llama.attention.layer_norm_rms_epsilon", NAN, "epsilon is nan"},
      {"llama.rope.freq_base", 0.0F, "llama.rope.freq_base is 0"},
      {"llama.rope.dimension_count", 10U, "must be from 1 to 8"},
      {"llama.rope.dimension_count", 7U, "RoPE turns pairs"},
      {"llama.rope.scaling.type", std::string("dynamic"), "'dynamic'; only none, linear, yarn and longrope"},
      {"llama.rope.scaling.type", std::string("longrope"), "rope_factors_long.weight is missing"},
      {"llama.rope.scaling.factor", -2.0F, "llama.rope.scaling.factor is -2"},
      {"llama.expert_count", 8U, "sets llama.expert_count"},
      {"llama.nextn_predict_layers", 2U, "llama.nextn_predict_layers is 2, but must be from 0 to 1"},
      {"llama.ssm.state_size", 128U, "sets llama.ssm.state_size"},
      {"prism.hadamard.version", 1U, "rotated weights are not implemented"},
      {"llama.attention.causal", false, "llama.attention.causal is false"},
      {"llama.attention.max_alibi_bias", 8.0F, "sets llama.attention.max_alibi_bias, which is not implemented"},
      {"llama.final_logit_softcapping", 30.0F, "sets llama.final_logit_softcapping"},
      {"tokenizer.ggml.tokens", std::vector<std::string>(51), "51 tokens, but token_embd.weight has 50 rows"},
  };
  for (const Change& change : changes) {
    ModelFile file = tiny_file("llama");
    file.metadata.set(change.key, change.value);
    EXPECT_TRUE(is_refused(file, change.message));
  }
}

TEST(ModelFiles, EverySettingAndTensorWithoutADefaultIsNeeded) {
  for (const char* family : {"qwen3", "gpt2"}) {
    const ModelFile whole = tiny_file(family, 1);
    for (const auto& [key, value] : whole.metadata.entries()) {
      ModelFile file = whole;
      file.metadata.erase(key);
      EXPECT_TRUE(key.ends_with("head_count_kv") || is_refused(file, key + " is missing")) << key;
    }
    for (const HostTensor& tensor : whole.tensors) {
      ModelFile file = whole;
      remove_tensor(file, tensor.name);
      EXPECT_TRUE(is_refused(file, tensor.name + " is missing"));
    }
  }
}

TEST(ModelFiles, BadTensorsAreNamed) {
  ModelFile file = tiny_file("llama");
  add_tensor(file, "rope_freqs.weight", 4, 0);
  EXPECT_TRUE(is_refused(file, "rope_freqs.weight holds 0"));
  file.tensors.back().type = Type::I32;
  EXPECT_TRUE(is_refused(file, "rope_freqs.weight holds integers"));
  file.tensors.back().name = "blk.0.attn_sinks.weight";
  EXPECT_TRUE(is_refused(file, "blk.0.attn_sinks.weight has no place"));
}

TEST(ModelFiles, HarmlessSettingsAreAccepted) {
  ModelFile file = tiny_file("llama");
  file.metadata.set("llama.attention.head_count_kv", std::vector{2, 2});
  for (const char* off : {"llama.expert_count", "llama.expert_used_count", "llama.attention.sliding_window"}) {
    file.metadata.set(off, 0U);
  }
  file.metadata.set("llama.attention.causal", true);
  file.metadata.set("llama.rope.scaling.finetuned", true);
  file.metadata.set("llama.tensor_data_layout", std::string("Meta AI original pth"));
  const ModelInfo info = describe_model(file);
  EXPECT_EQ(info.vocabulary, 50);
  ASSERT_EQ(info.layers.size(), 2);
  EXPECT_EQ(std::get<PagedCache>(info.layers[1]).heads, 2);
}

}  // namespace
}  // namespace wayra
