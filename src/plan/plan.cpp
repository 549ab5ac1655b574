#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/portable.h"
#include "plan/patterns.h"

namespace wayra {
namespace {

Step plain_step(const Dataflow& flow, const Node& node, const Device& device) {
  step::Plain plain{.op = node.op, .output = flow.operand(node.output)};
  for (const Tensor& input : node.inputs) {
    require(!flow.overlap(input, node.output), "{} cannot write {} {} over what it reads", op_name(node.op),
            node.output.type, node.output.shape);
    plain.inputs.push_back(flow.operand(input));
  }
  Step step = std::move(plain);
  if (!device.supports(step)) {
    fail("device {} cannot run {} into {} {}; choose another with -dev", device.info().name, step_label(step),
         node.output.type, node.output.shape);
  }
  return step;
}

std::vector<Step> make_steps(const Graph& graph, const Device& device) {
  Dataflow flow(graph);
  std::vector<Step> fused;
  std::vector<size_t> step_at(graph.nodes().size());  // by the node whose place it takes: an index in `fused`
  match_steps(flow, [&](Match match) {
    if (!flow.can_fuse(match.members) || !device.supports(match.step)) return false;
    flow.fuse(match.members);
    step_at[flow.fused_at(match.members[0]) - graph.nodes().data()] = fused.size();
    fused.push_back(std::move(match.step));
    return true;
  });

  std::vector<Step> steps;
  steps.reserve(fused.size() +
                std::ranges::count(flow.live(), nullptr, [&](auto node) { return flow.fused_at(node); }));
  for (const Node* node : flow.live()) {
    if (flow.fused_at(node) == nullptr) steps.push_back(plain_step(flow, *node, device));
    if (flow.fused_at(node) == node) steps.push_back(std::move(fused[step_at[node - graph.nodes().data()]]));
  }
  return steps;
}

// Gives each temporary the lowest offset that is free from the first step that uses it to the last.
// Returns the bytes needed.
size_t place_temporaries(const Graph& graph, std::vector<Step>& steps) {
  struct Block {
    size_t begin = 0, end = 0;  // empty until placed
    size_t last_step = 0;
  };
  std::vector<Block> blocks(graph.values().size());
  std::vector<std::pair<size_t, Operand*>> uses;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (Operand* operand : step_operands(steps[step])) {
      if (!operand->temporary) continue;
      blocks[operand->value].last_step = step;
      uses.emplace_back(step, operand);
    }
  }

  std::vector<Block> held;  // by rising offset
  size_t total = 0;
  for (const auto& [step, operand] : uses) {
    Block& block = blocks[operand->value];
    if (block.end == 0) {
      std::erase_if(held, [now = step](const Block& other) { return other.last_step < now; });
      const size_t bytes = round_up(graph.values()[operand->value].bytes, kBufferAlignment);
      auto next = held.begin();
      for (; next != held.end() && next->begin - block.begin < bytes; ++next) block.begin = next->end;
      block.end = block.begin + bytes;
      held.insert(next, block);
      total = std::max(total, block.end);
    }
    operand->offset += block.begin;
  }
  return total;
}

}  // namespace

Plan::Plan(const Graph& graph, const Device& device, Phase phase)
    : program_{phase, make_steps(graph, device)}, scratch_bytes_(place_temporaries(graph, program_.steps)) {}

Program Plan::bind(Buffer& scratch) const {
  require(scratch.bytes() >= scratch_bytes_, "the plan needs {} bytes of scratch, but the buffer has {}",
          scratch_bytes_, scratch.bytes());
  Program program = program_;
  for (Step& step : program.steps) {
    for (Operand* operand : step_operands(step)) {
      if (operand->temporary) operand->buffer = &scratch;
    }
  }
  return program;
}

}  // namespace wayra
