#include <gtest/gtest.h>

#include "plan/planning_device.h"

namespace wayra {
namespace {

using Labels = std::vector<std::string>;

constexpr int64_t kTokens = 3;

class Patterns : public ::testing::Test, protected Sketch {
 protected:
  Tensor integers(int64_t count) { return input(count, Type::I32); }
  Tensor normed(const Tensor& y) { return rms_norm(y, 1e-5F) * input(y.shape[0]); }

  // Two of four experts, with biases.
  Tensor experts(const Tensor& y, const Tensor& ids, const Tensor& weights) {
    const auto project = [&](const Tensor& from) {
      const Tensor stack = graph.external(*buffers.emplace_back(device.load_weight({})), Type::F16, {32, 32, 4});
      const Tensor product = expert_matmul(stack, from, ids);
      return product + reshape(get_rows(input({32, 4}), reshape(ids, 2 * kTokens)), product.shape);
    };
    const Tensor rows = reshape(y, {32, 1, kTokens});
    const Tensor up = project(rows);
    const Tensor terms = project(up * gelu(project(rows))) * reshape(weights, {1, 2, kTokens});
    return reshape(sum_rows(permute(terms, {1, 0, 2, 3})), y.shape);
  }

  // Gives the ids.
  Tensor add_routed_layer(float temperature = 1) {
    const Tensor y = normed(x);
    const Tensor logits = matmul(weight(32, 4), y) + input(4);
    const Tensor ids = top_k(logits, 2);
    const Tensor chosen = reshape(get_rows(reshape(logits, {1, 4, kTokens}), ids), ids.shape);
    keep(x + experts(y, ids, softmax(chosen, temperature)));
    return ids;
  }

  // Two heads of 8 that share one key head, whose q and k begin at those channels.
  Tensor delta_net(int64_t first_query, int64_t first_key) {
    const Recurrence<Tensor> recurrence{integers(2), integers(1), integers(kTokens)};
    const Tensor mixed = silu(short_convolution(x, input({4, 32}), recurrence, input({32, 3, 2})));
    const auto heads = [&](int64_t first, int64_t count) {
      return reshape(slice(mixed, 0, first, 8 * count), {8, count, kTokens});
    };
    const Tensor rates = input({4, kTokens});
    const Tensor log_decay = softplus(slice(rates, 0, 2, 2) + input(2)) * input(2);
    const Tensor y = delta_rule(heads(first_query, 1), heads(first_key, 1), heads(16, 2), log_decay,
                                sigmoid(slice(rates, 0, 0, 2)), recurrence, input({8, 8, 2, 2}), {1e-6F, false});
    return silu(input(y.shape)) * normed(y);
  }

  template <class T>
  void accept_only(bool (*fits)(const T&)) {
    device.accepts = [fits](const Step& step) { return !std::holds_alternative<T>(step) || fits(std::get<T>(step)); };
  }

  // The number of steps, and the last one of a kind.
  template <class T>
  std::pair<size_t, std::optional<T>> planned() {
    const Program made = program();
    std::optional<T> found;
    for (const Step& step : made.steps) {
      if (const T* typed = std::get_if<T>(&step)) found = *typed;
    }
    return {made.steps.size(), found};
  }

  Tensor x = input({32, kTokens});
};

TEST_F(Patterns, ExpertsTakeInTheirNormRouterAndResidual) {
  add_routed_layer();
  const auto [count, step] = planned<step::Experts>();
  ASSERT_EQ(count, 1);
  EXPECT_TRUE(step->norm && step->residual && step->gate.bias && step->up.bias && step->down.bias);
  EXPECT_EQ(step->activation, op::Unary::Kind::gelu);
  EXPECT_GT(step->gate.weight.value, step->up.weight.value);
  EXPECT_TRUE(std::get<step::Experts::Router>(step->routing).logits.bias);
}

TEST_F(Patterns, ExpertsFallBackAsFarAsTheDeviceNeeds) {
  add_routed_layer();
  accept_only<step::Experts>([](const step::Experts& step) { return !step.norm; });
  EXPECT_EQ(planned<step::Experts>().first, 2);
  accept_only<step::Experts>([](const step::Experts& step) { return !step.norm && !step.residual; });
  EXPECT_EQ(planned<step::Experts>().first, 3);
  accept_only<step::Experts>([](const step::Experts& step) { return step.routing.index() == 1; });
  EXPECT_EQ(planned<step::Experts>().first, 6);  // the norm, the logits, and three steps to choose
  accept_only<step::Experts>([](const step::Experts& /*step*/) { return false; });
  EXPECT_FALSE(planned<step::Experts>().second);
}

TEST_F(Patterns, AnotherRouterStaysOutside) {
  add_routed_layer(2);
  EXPECT_TRUE(std::holds_alternative<step::Experts::Choice>(planned<step::Experts>().second.value().routing));
}

TEST_F(Patterns, ARouterWhoseIdsOthersReadStaysOutside) {
  keep(cast(add_routed_layer(), Type::F32));
  EXPECT_TRUE(std::holds_alternative<step::Experts::Choice>(planned<step::Experts>().second.value().routing));
}

TEST_F(Patterns, ADeltaNetIsOneStep) {
  keep(delta_net(0, 8));
  const auto [count, step] = planned<step::DeltaNet>();
  ASSERT_EQ(count, 1);
  EXPECT_EQ(step->decay.offset - step->beta.offset, 2 * sizeof(float));
}

TEST_F(Patterns, ADeltaNetWithItsPartsInAnotherOrderIsNot) {
  keep(delta_net(8, 0));
  EXPECT_FALSE(planned<step::DeltaNet>().second);
}

TEST_F(Patterns, ANormTakesInAResidualWhereTheDeviceCan) {
  keep(x + normed(input(x.shape)));
  EXPECT_EQ(labels(), (Labels{"scaled norm 32 residual"}));
  accept_only<step::Normalize>([](const step::Normalize& step) { return !step.residual; });
  EXPECT_EQ(labels(), (Labels{"scaled norm 32", "ADD F32 32"}));
}

TEST_F(Patterns, AttentionOverABorrowedCacheRunsOnlyIfItIsNeeded) {
  const Sequences<Tensor> sequences{integers(kTokens), integers(2), integers(1), integers(1)};
  const Tensor slots = integers(kTokens);
  const Tensor heads = reshape(x, {32, 1, kTokens});
  const Tensor keys = cache_append(input({32, kPageTokens}, Type::F16), heads, slots);
  const Tensor values = cache_append(input({32, kPageTokens}, Type::F16), heads, slots);
  const Tensor second = attention(attention(heads, keys, values, sequences, {1, 0}), keys, values, sequences, {1, 0});
  EXPECT_EQ(labels(), (Labels{"attention F16 1/1x32"}));
  keep(second);
  EXPECT_EQ(labels(), (Labels{"attention F16 1/1x32", "FLASH_ATTN_EXT F32 32"}));
}

TEST_F(Patterns, ARouterWithExtrasFallsBackToAChoice) {
  const Tensor logits = matmul(weight(32, 4), normed(x));
  const Tensor ids = top_k(logits, 2);
  const Tensor chosen = scale(reshape(get_rows(reshape(softmax(logits), {1, 4, kTokens}), ids), ids.shape), 2.5F);
  const Tensor weights = chosen * reshape(get_rows(input({1, 4}), reshape(ids, 2 * kTokens)), ids.shape);
  keep(x + experts(normed(x), ids, weights));
  EXPECT_TRUE(std::holds_alternative<step::Experts::Choice>(planned<step::Experts>().second.value().routing));

  device.takes_extras = true;
  const auto [count, step] = planned<step::Experts>();
  ASSERT_EQ(count, 1);
  const auto& router = std::get<step::Experts::Router>(step->routing);
  EXPECT_TRUE(router.among_all && router.factors && router.norm && step->norm);
  EXPECT_EQ(router.factor, 2.5F);
  EXPECT_NE(router.norm->weight.value, step->norm->weight.value);
}

TEST_F(Patterns, CheapOpsInARowAreOneChain) {
  device.takes_extras = true;
  const Tensor y = normed(silu(x) * input(x.shape));
  keep(scale(y * sigmoid(input({1, kTokens})), 2));
  EXPECT_EQ(labels(), (Labels{"chain 32 SILU MUL RMS_NORM MUL MUL SCALE"}));
  EXPECT_TRUE(planned<step::RowChain>().second.value().links[4].sigmoid);
}

TEST_F(Patterns, AChainEndsWhereOthersReadItAndAtItsMostOperands) {
  device.takes_extras = true;
  Tensor y = silu(x);
  keep(tanh(y));
  for (int i = 0; i < 6; ++i) y = y + input(32);
  keep(y);
  EXPECT_EQ(labels(), (Labels{"chain 32 SILU", "TANH F32 32", "chain 32 ADD ADD ADD ADD", "chain 32 ADD ADD"}));
}

TEST_F(Patterns, AttentionTakesInAValueNormAndABorrowersQueries) {
  device.takes_extras = true;
  const Sequences<Tensor> sequences{integers(kTokens), integers(2), integers(1), integers(1)};
  const Tensor slots = integers(kTokens);
  const Tensor heads = reshape(x, {32, 1, kTokens});
  const Tensor keys = cache_append(input({32, kPageTokens}, Type::F16), heads, slots);
  const Tensor values = cache_append(input({32, kPageTokens}, Type::F16), rms_norm(heads, 1e-5F), slots);
  const Tensor first = attention(heads, keys, values, sequences, {1, 0});
  keep(attention(normed(first), keys, values, sequences, {1, 0}));
  EXPECT_EQ(labels(), (Labels{"attention F16 1/1x32", "attention F16 1/1x32 borrowed"}));
}

TEST_F(Patterns, LatentAttentionIsOneStep) {
  const Sequences<Tensor> sequences{integers(kTokens), integers(2), integers(1), integers(1)};
  const Tensor frequencies = input(4);
  const auto join = [&](const Tensor& latent) {
    const Tensor heads = graph.temporary(Type::F32, {32, latent.shape[1], kTokens});
    graph.add(op::Copy{}, {latent}, slice(heads, 0, 0, 24));
    graph.add(op::Rope{op::Rope::Pairing::adjacent, 1},
              {input({8, latent.shape[1], kTokens}), sequences.positions, frequencies}, slice(heads, 0, 24, 8));
    return heads;
  };
  const Tensor keys = input({32, kPageTokens}, Type::F16);
  cache_append(keys, join(normed(input({24, 1, kTokens}))), integers(kTokens));
  keep(attention(join(input({24, 2, kTokens})), keys, slice(keys, 0, 0, 24), sequences, {1, 0}));
  EXPECT_FALSE(planned<step::SelfAttention>().second);

  device.takes_extras = true;
  EXPECT_EQ(labels(), (Labels{"attention F16 2/1x32->24"}));
}

}  // namespace
}  // namespace wayra
