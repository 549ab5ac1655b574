#include "engine/profile.h"

#include <algorithm>
#include <cmath>

namespace wayra {
namespace {

size_t bytes_of(const Operand& operand) { return byte_size(operand.type, operand.shape); }

size_t bytes_per_token(const Operand& cache) { return byte_size(cache.type, {cache.shape[0], cache.shape[2]}); }

Traffic attention_traffic(const op::Attention& op, const Operand& q, const Operand& keys, const Operand& values) {
  return {.activations = 2 * bytes_of(q),
          .per_cached_token = bytes_per_token(keys) + (values.value == keys.value ? 0 : bytes_per_token(values)),
          .window = op.window};
}

// Of the experts that are likely to be chosen, if each token's choice is as good as random.
size_t chosen_bytes(const Operand& experts, int64_t used, int64_t tokens) {
  const double share = std::min(1.0, static_cast<double>(used) / static_cast<double>(experts.shape[2]));
  return std::llround(static_cast<double>(bytes_of(experts)) * (1 - std::pow(1 - share, tokens)));
}

Traffic experts_traffic(const step::Experts& step) {
  Traffic traffic{.activations = bytes_of(step.input) + bytes_of(step.output)};
  const auto* router = std::get_if<step::Experts::Router>(&step.routing);
  if (router != nullptr) traffic.weights = bytes_of(router->logits.weight);
  const int64_t used = router != nullptr ? router->used : std::get<step::Experts::Choice>(step.routing).ids.shape[0];
  for (const auto* stack : {&step.gate, &step.up, &step.down}) {
    traffic.weights += chosen_bytes(stack->weight, used, step.input.shape[1]);
  }
  return traffic;
}

// Of one slot, which is read and written.
size_t state_bytes(const Operand& states, int slot_axis) { return 2 * bytes_of(states) / states.shape[slot_axis]; }

Traffic step_traffic(const Step& step) {
  if (const auto* fused = std::get_if<step::SelfAttention>(&step)) {
    return attention_traffic(fused->op, fused->q, fused->key_cache, fused->value_cache);
  }
  if (const auto* experts = std::get_if<step::Experts>(&step)) return experts_traffic(*experts);
  if (const auto* net = std::get_if<step::DeltaNet>(&step)) {
    return {.activations = bytes_of(net->mixed) + 2 * bytes_of(net->output),
            .per_sequence = state_bytes(net->convolution_states, 2) + state_bytes(net->states, 3)};
  }
  if (const auto* plain = std::get_if<step::Plain>(&step)) {
    if (std::holds_alternative<op::ExpertMatMul>(plain->op)) {
      const Shape& ids = plain->inputs[2].shape;
      return {.weights = chosen_bytes(plain->inputs[0], ids[0], ids[1]),
              .activations = bytes_of(plain->inputs[1]) + bytes_of(plain->output)};
    }
    if (is_recurrent(plain->op)) {
      const int slot_axis = std::holds_alternative<op::DeltaRule>(plain->op) ? 3 : 2;
      return {.activations = 2 * bytes_of(plain->output), .per_sequence = state_bytes(plain->inputs.back(), slot_axis)};
    }
    if (const auto* attention = std::get_if<op::Attention>(&plain->op)) {
      return attention_traffic(*attention, plain->inputs[0], plain->inputs[1], plain->inputs[2]);
    }
    // These two touch only a few rows of their largest operand.
    if (std::holds_alternative<op::GetRows>(plain->op)) return {.activations = bytes_of(plain->output)};
    if (std::holds_alternative<op::CacheAppend>(plain->op)) return {.activations = bytes_of(plain->inputs[0])};
  }
  Traffic traffic;
  for (const Operand* input : step_inputs(step)) {
    (input->buffer->is_weight() ? traffic.weights : traffic.activations) += bytes_of(*input);
  }
  for (const Operand* output : step_outputs(step)) traffic.activations += bytes_of(*output);
  return traffic;
}

}  // namespace

size_t Traffic::weights_and_cache(const StepInput& input) const {
  size_t cached_tokens = 0;
  for (const SequenceInput& sequence : input.sequences) {
    const int first = window == 0 ? 0 : std::max(0, sequence.position + 1 - window);
    cached_tokens += static_cast<size_t>(sequence.end() - first);
  }
  return weights + cached_tokens * per_cached_token + input.sequences.size() * per_sequence;
}

std::vector<Traffic> program_traffic(const Program& program) {
  std::vector<Traffic> totals;
  for (const Step& step : program.steps) {
    const Traffic traffic = step_traffic(step);
    auto total = std::ranges::find(totals, traffic.window, &Traffic::window);
    if (total == totals.end()) total = totals.insert(total, Traffic{.window = traffic.window});
    total->weights += traffic.weights;
    total->activations += traffic.activations;
    total->per_cached_token += traffic.per_cached_token;
    total->per_sequence += traffic.per_sequence;
  }
  return totals;
}

void add_to_profile(Profile& profile, const Program& program, const StepInput& input, std::span<const double> seconds) {
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Traffic traffic = step_traffic(program.steps[index]);
    ProfileEntry& entry = profile[step_label(program.steps[index])];
    ++entry.calls;
    entry.seconds += seconds[index];
    entry.bytes += traffic.weights_and_cache(input) + traffic.activations;
  }
}

}  // namespace wayra
