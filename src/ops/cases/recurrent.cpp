#include "ops/forms.h"
#include "ops/grid.h"

namespace wayra::harness {
namespace {

using Saving = RecurrenceForm::Saving;

// Lengths fall on either side of a chunk of 64, and of the taps.
void for_each_batch(const std::function<void(Phase, const RecurrenceForm&)>& visit) {
  visit(Phase::decode, {{1}});
  visit(Phase::decode, {{1, 1, 1}, Saving::elsewhere});
  visit(Phase::decode, {{4, 1, 3}, Saving::every_row});
  visit(Phase::decode, {std::vector(13, 1)});
  visit(Phase::prefill, {{2, 1, 64, 3}});
  visit(Phase::prefill, {{135, 65}, Saving::elsewhere});
  visit(Phase::prefill, {{13, 8}, Saving::never});
}

void convolutions(Catalog& cases) {
  for_each_batch([&](Phase phase, const RecurrenceForm& form) {
    for (const Shape& taps : {Shape{4, 256}, {2, 37}, {7, 1030}}) {
      const View view = taps[0] == 4 ? kDense : plain_views()[cases.below(7)];
      cases.add(
          "SSM_CONV", fmt::format("taps {} {}, {}", taps, view, form.describe()),
          [=](Case& c) {
            const Tensor x = c.random(Type::F32, {taps[1], form.tokens()}, view);
            const Tensor weights = c.random(Type::F32, taps, view);
            const Tensor states = form.states(c, {taps[1], taps[0] - 1}, 2, view);
            c.check("output", c.redirect(short_convolution(x, weights, form.indices(c), states), view), kF32Tolerance);
            c.check("states", states, kExact);
          },
          phase);
    }
  });
}

constexpr std::array kNets{DeltaNetForm{128, 128, 1, 2, false}, DeltaNetForm{32, 64, 2, 6, true},
                           DeltaNetForm{10, 7, 2, 4, false}, DeltaNetForm{16, 16, 3, 3, true}};

void delta_rules(Catalog& cases) {
  for_each_batch([&](Phase phase, const RecurrenceForm& form) {
    for (const DeltaNetForm& net : kNets) {
      if (!cases.one_in(3)) continue;
      const View view = plain_views()[cases.below(7)];
      cases.add(
          "GATED_DELTA_NET", fmt::format("plain, {}, {}, {}", net.describe(), view, form.describe()),
          [=](Case& c) {
            const int64_t tokens = form.tokens();
            const Tensor q = c.random(Type::F32, {net.key_size, net.key_heads, tokens}, view);
            const Tensor k = c.random(Type::F32, q.shape, view);
            const Tensor v = c.random(Type::F32, {net.value_size, net.heads, tokens}, view);
            const Tensor log_decay = c.random(Type::F32, {net.heads, tokens}, view, 0.02F, -0.06F);
            const Tensor beta = c.random(Type::F32, {net.heads, tokens}, view, 0.15F, 0.5F);
            const Tensor states = form.states(c, {net.value_size, net.key_size, net.heads}, 3, view);
            const Tensor y = delta_rule(q, k, v, log_decay, beta, form.indices(c), states, {0.1F, net.tiled});
            c.check("output", c.redirect(y, view), DeltaNetForm::kTolerance);
            c.check("states", states, DeltaNetForm::kTolerance);
          },
          phase);
    }
  });
}

void delta_nets(Catalog& cases) {
  const auto add = [&](Phase phase, const DeltaNetForm& net, const RecurrenceForm& form) {
    const auto build = [=](Case& c) {
      c.check("output", net.apply(c, c.random({net.input_width(), form.tokens()}), form), DeltaNetForm::kTolerance);
    };
    cases.add("GATED_DELTA_NET", fmt::format("net, {}, {}", net.describe(), form.describe()), build, phase).fused =
        "DeltaNet";
  };
  for_each_batch([&](Phase phase, const RecurrenceForm& form) {
    for (const DeltaNetForm& net : kNets) add(phase, net, form);
  });
  if (cases.coverage.full) add(Phase::prefill, {128, 128, 4, 8, true}, {{512}});
}

}  // namespace

std::vector<Family> recurrent_families() {
  return {{"ShortConvolution", convolutions}, {"DeltaRule", delta_rules}, {"DeltaNet", delta_nets}};
}

}  // namespace wayra::harness
