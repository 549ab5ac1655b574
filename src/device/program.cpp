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
  const auto read_if = [&](auto& operand) {
    if (operand) read(*operand);
  };
  const auto read_affine = [&](auto& part) {
    read(part.weight);
    read_if(part.bias);
  };
  const auto read_norm = [&](auto& norm) {
    if (norm) read_affine(*norm);
  };
  if (auto* plain = std::get_if<step::Plain>(&any)) {
    const bool scatters =
        std::holds_alternative<op::CacheAppend>(plain->op) || std::holds_alternative<op::SetRows>(plain->op);
    const bool recurrent = is_recurrent(plain->op);
    for (size_t i = 0; i < plain->inputs.size() - (recurrent ? 1 : 0); ++i) read(plain->inputs[i]);
    visit(plain->output, scatters ? Access::update : Access::write);
    if (recurrent) visit(plain->inputs.back(), Access::update);
  } else if (auto* linear = std::get_if<step::Linear>(&any)) {
    read(linear->input);
    read_norm(linear->norm);
    for (auto& projection : linear->projections) read_affine(projection);
    read_if(linear->residual);
    for (auto& output : linear->outputs) visit(output, Access::write);
  } else if (auto* normalize = std::get_if<step::Normalize>(&any)) {
    read(normalize->input);
    read_affine(normalize->norm);
    read_if(normalize->residual);
    visit(normalize->output, Access::write);
  } else if (auto* experts = std::get_if<step::Experts>(&any)) {
    read(experts->input);
    read_norm(experts->norm);
    if (auto* router = std::get_if<step::Experts::Router>(&experts->routing)) {
      read_affine(router->logits);
      read_norm(router->norm);
      read_if(router->factors);
    }
    if (auto* choice = std::get_if<step::Experts::Choice>(&experts->routing)) read(choice->ids, choice->weights);
    for (auto* projection : {&experts->gate, &experts->up, &experts->down}) read_affine(*projection);
    read_if(experts->residual);
    visit(experts->output, Access::write);
  } else if (auto* net = std::get_if<step::DeltaNet>(&any)) {
    read(net->mixed, net->taps, net->decay, net->beta, net->decay_bias, net->decay_rate, net->gate);
    read_affine(net->norm);
    read(net->recurrence.row_starts, net->recurrence.loads, net->recurrence.saves);
    visit(net->output, Access::write);
    visit(net->convolution_states, Access::update);
    visit(net->states, Access::update);
  } else if (auto* chain = std::get_if<step::RowChain>(&any)) {
    read(chain->input);
    for (auto& link : chain->links) read_if(link.operand);
    visit(chain->output, Access::write);
  } else {
    auto& attention = std::get<step::SelfAttention>(any);
    auto& sequences = attention.sequences;
    read(attention.q);
    if (attention.appends) read(attention.k, attention.latent ? attention.latent->k : attention.v, attention.slots);
    if (attention.latent) read(attention.latent->q);
    read_norm(attention.q_norm);
    read_norm(attention.k_norm);
    if (attention.rope) read(attention.rope->frequencies);
    read(sequences.positions, sequences.row_starts, sequences.page_starts, sequences.pages);
    read_if(attention.sinks);
    visit(attention.output, Access::write);
    visit(attention.key_cache, attention.appends ? Access::update : Access::read);
    visit(attention.value_cache, attention.appends ? Access::update : Access::read);
  }
}

// No step has more, so one allocation holds any list.
constexpr size_t kMaxOperands = 18;

std::vector<const Operand*> operands_except(const Step& step, Access excluded) {
  std::vector<const Operand*> operands;
  operands.reserve(kMaxOperands);
  for_each_operand(step, [&](const Operand& operand, Access access) {
    if (access != excluded) operands.push_back(&operand);
  });
  return operands;
}

std::string label(const step::Plain& plain) {
  const Operand& first = plain.inputs.empty() ? plain.output : plain.inputs[0];
  const std::string text = fmt::format("{} {} {}", op_name(plain.op), first.type, first.shape[0]);
  const bool multiplies =
      std::holds_alternative<op::MatMul>(plain.op) || std::holds_alternative<op::ExpertMatMul>(plain.op);
  return multiplies ? fmt::format("{}->{}", text, first.shape[1]) : text;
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
  std::string text = fmt::format("attention {}", attention.key_cache.type);
  if (attention.value_cache.type != attention.key_cache.type) text += fmt::format("+{}", attention.value_cache.type);
  const Shape& keys = attention.key_cache.shape;
  text += fmt::format(" {}/{}x{}", attention.q.shape[1], keys[2], keys[0]);
  if (attention.output.shape[0] != keys[0]) text += fmt::format("->{}", attention.output.shape[0]);
  if (!attention.appends) text += " borrowed";
  if (attention.sinks) text += " sinks";
  if (attention.op.soft_cap != 0) text += " capped";
  if (attention.op.window != 0) text += fmt::format(" window {}", attention.op.window);
  return attention.op.causal ? text : text + " both ways";
}

std::string label(const step::Normalize& normalize) {
  return fmt::format("scaled norm {}{}", normalize.input.shape[0], normalize.residual ? " residual" : "");
}

std::string label(const step::Experts& experts) {
  const auto* router = std::get_if<step::Experts::Router>(&experts.routing);
  const int64_t used = router != nullptr ? router->used : std::get<step::Experts::Choice>(experts.routing).ids.shape[0];
  const Shape& gate = experts.gate.weight.shape;
  return fmt::format("experts {}+{}+{} {}->{} {} of {}", experts.gate.weight.type, experts.up.weight.type,
                     experts.down.weight.type, gate[0], gate[1], used, gate[2]);
}

std::string label(const step::DeltaNet& net) {
  return fmt::format("delta net {}x{}x{}", net.states.shape[2], net.states.shape[1], net.states.shape[0]);
}

std::string label(const step::RowChain& chain) {
  std::string text = fmt::format("chain {}", chain.output.shape[0]);
  for (const auto& link : chain.links) text += fmt::format(" {}", op_name(link.op));
  return text;
}

}  // namespace

bool has_extras(const Step& step) {
  if (const auto* experts = std::get_if<step::Experts>(&step)) {
    const auto* router = std::get_if<step::Experts::Router>(&experts->routing);
    return router != nullptr && (router->norm || router->among_all || router->factor != 1 || router->factors);
  }
  if (const auto* attention = std::get_if<step::SelfAttention>(&step)) {
    return !attention->appends || attention->v_norm || attention->latent;
  }
  return std::holds_alternative<step::RowChain>(step);
}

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
