#include "device/program.h"

#include <fmt/format.h>

#include <array>

namespace wayra {
namespace {

enum class Access : uint8_t { read, write, update };

// Calls `visit(operand, access)` for each operand of a step, which may be const.
template <class AnyStep, class Visitor>
void for_each_operand(AnyStep& any, const Visitor& visit) {
  const auto read = [&](auto&... operands) { (visit(operands, Access::read), ...); };
  const auto read_norm = [&](auto& norm) {
    if (norm) read(norm->weight);
    if (norm && norm->bias) read(*norm->bias);
  };
  if (auto* plain = std::get_if<step::Plain>(&any)) {
    for (auto& input : plain->inputs) read(input);
    visit(plain->output, std::holds_alternative<op::CacheAppend>(plain->op) ? Access::update : Access::write);
  } else if (auto* linear = std::get_if<step::Linear>(&any)) {
    read(linear->input);
    read_norm(linear->norm);
    for (auto& projection : linear->projections) {
      read(projection.weight);
      if (projection.bias) read(*projection.bias);
    }
    if (linear->residual) read(*linear->residual);
    for (auto& output : linear->outputs) visit(output, Access::write);
  } else if (auto* normalize = std::get_if<step::Normalize>(&any)) {
    read(normalize->input, normalize->norm.weight);
    if (normalize->norm.bias) read(*normalize->norm.bias);
    visit(normalize->output, Access::write);
  } else {
    auto& attention = std::get<step::SelfAttention>(any);
    auto& sequences = attention.sequences;
    read(attention.q, attention.k, attention.v);
    read_norm(attention.q_norm);
    read_norm(attention.k_norm);
    if (attention.rope) read(attention.rope->frequencies);
    read(attention.slots, sequences.positions, sequences.row_starts, sequences.page_starts, sequences.pages);
    visit(attention.output, Access::write);
    visit(attention.key_cache, Access::update);
    visit(attention.value_cache, Access::update);
  }
}

// No step has more, so one allocation holds any list.
constexpr size_t kMaxOperands = 16;

std::vector<const Operand*> operands_except(const Step& step, Access excluded) {
  std::vector<const Operand*> operands;
  operands.reserve(kMaxOperands);
  for_each_operand(step, [&](const Operand& operand, Access access) {
    if (access != excluded) operands.push_back(&operand);
  });
  return operands;
}

std::string label(const step::Plain& plain) {
  const Operand& first = plain.inputs[0];
  std::string text = fmt::format("{} {} {}", op_name(plain.op), first.type, first.shape[0]);
  if (std::holds_alternative<op::MatMul>(plain.op)) text += fmt::format("->{}", first.shape[1]);
  return text;
}

std::string label(const step::Linear& linear) {
  const bool gated = linear.activation && linear.projections.size() == 2;
  std::string types;
  std::string widths;
  for (const auto& projection : linear.projections) {
    types += fmt::format("{}{}", types.empty() ? "" : "+", projection.weight.type);
  }
  for (const Operand& output : linear.outputs)
    widths += fmt::format("{}{}", widths.empty() ? "" : "+", output.shape[0]);
  std::string text = fmt::format("linear {} {}->{}", types, linear.input.shape[0], widths);
  if (gated) return text + " gated";
  constexpr std::array kActivations{" silu", " gelu", " gelu_erf", " tanh"};
  if (linear.activation) return text + kActivations.at(static_cast<size_t>(*linear.activation));
  return linear.residual ? text + " residual" : text;
}

std::string label(const step::SelfAttention& attention) {
  std::string text = fmt::format("attention {} {}/{}x{}", attention.key_cache.type, attention.q.shape[1],
                                 attention.k.shape[1], attention.q.shape[0]);
  if (attention.op.window != 0) text += fmt::format(" window {}", attention.op.window);
  return attention.op.causal ? text : text + " both ways";
}

std::string label(const step::Normalize& normalize) { return fmt::format("scaled norm {}", normalize.input.shape[0]); }

}  // namespace

std::vector<const Operand*> step_inputs(const Step& step) { return operands_except(step, Access::write); }
std::vector<const Operand*> step_outputs(const Step& step) { return operands_except(step, Access::read); }

std::vector<Operand*> step_operands(Step& step) {
  std::vector<Operand*> operands;
  operands.reserve(kMaxOperands);
  for_each_operand(step, [&](Operand& operand, Access /*access*/) { operands.push_back(&operand); });
  return operands;
}

std::string step_label(const Step& step) {
  return std::visit([](const auto& typed) { return label(typed); }, step);
}

}  // namespace wayra
