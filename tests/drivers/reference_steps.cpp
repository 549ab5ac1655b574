// Writes what the reference back end read and wrote, for tests/e2e/test_ops.py to compute again with PyTorch.
// A record is a line of JSON, then the memory of each tensor that it lists.

#include <fmt/ranges.h>

#include <map>

#include "backends/reference/backend.h"
#include "backends/reference/plain_ops.h"
#include "ops/checker.h"
#include "wayra/composed.h"

namespace wayra::harness {
namespace {

constexpr size_t kMostBytes = 600 << 10;  // of one tensor
constexpr int kMostAlike = 3;

struct Record {
  std::string name;
  std::vector<double> parameters;
  std::vector<std::string> layouts;
  std::string memory;

  void add(const Operand& x) { add(x, x.data<char>()); }

  void add(const Layout& x, const void* data) {
    const size_t bytes = byte_size(x.type, x.reach());
    layouts.push_back(fmt::format(R"({{"type": "{}", "shape": {}, "strides": {}, "bytes": {}}})", x.type,
                                  x.shape.extents, x.strides, bytes));
    memory.append(static_cast<const char*>(data), bytes);
  }

  // JSON has no infinity, so the parameters are a string.
  void print() const {
    fmt::print(R"({{"op": "{}", "parameters": "{}", "tensors": [{}]}})", name, fmt::join(parameters, " "),
               fmt::join(layouts, ", "));
    fmt::print("\n{}", memory);
  }
};

std::vector<double> numbers(auto... values) { return {static_cast<double>(values)...}; }
std::vector<double> parameters_of(const auto& /*op*/) { return {}; }
std::vector<double> parameters_of(op::Fill op) { return numbers(op.first, op.step); }
std::vector<double> parameters_of(op::Unary op) { return numbers(op.a, op.b); }
std::vector<double> parameters_of(op::Norm op) { return numbers(op.epsilon); }
std::vector<double> parameters_of(op::L2Norm op) { return numbers(op.epsilon); }
std::vector<double> parameters_of(op::Argsort op) { return numbers(op.falling); }
std::vector<double> parameters_of(op::Softmax op) { return numbers(op.scale); }
std::vector<double> parameters_of(op::Tri op) { return numbers(op.lowest, op.highest); }
std::vector<double> parameters_of(op::Rope op) { return numbers(op.pairing, op.magnitude); }
std::vector<double> parameters_of(op::Attention op) { return numbers(op.scale, op.window, op.causal, op.soft_cap); }
std::vector<double> parameters_of(op::DeltaRule op) { return numbers(op.epsilon, op.tiled); }

// Lists the inputs and the output before the step, and then the output and any states after it.
void run_and_record(const step::Plain& step) {
  static std::map<std::string, int> seen;
  Record record{std::string(op_name(step.op)), std::visit([](auto op) { return parameters_of(op); }, step.op)};
  std::vector<Operand> before = step.inputs;
  before.push_back(step.output);
  std::string kind = fmt::format("{} {}", record.name, record.parameters);
  for (const Operand& x : before) {
    if (byte_size(x.type, x.reach()) > kMostBytes) return run_plain(step);
    kind += fmt::format(" {} {} {}", x.type, x.is_dense(), x.shape.rank() > 2);
  }
  if (++seen[kind] > kMostAlike) return run_plain(step);
  for (const Operand& x : before) record.add(x);
  run_plain(step);
  record.add(step.output);
  if (is_recurrent(step.op)) record.add(step.inputs.back());
  record.print();
}

// Lists random inputs of these shapes, and the result twice, as if it were a step.
void record_composed(const char* name, const std::vector<Shape>& shapes,
                     Tensor (*function)(const std::vector<Tensor>&)) {
  const Outcome outcome = run_on(*reference_device(run_plain), Phase::prefill, [&](Case& c) {
    std::vector<Tensor> inputs;
    for (const Shape& shape : shapes)
      c.check("input", inputs.emplace_back(c.random(Type::F32, shape, kSwapped)), kExact);
    const Tensor y = function(inputs);
    for (int i = 0; i < 2; ++i) c.check("output", cast(y, Type::F32), kExact);
  });
  Record record{name};
  for (const Result& result : outcome.results) {
    record.add(Layout::dense(Type::F32, result.shape),
               std::vector<float>(result.values.begin(), result.values.end()).data());
  }
  record.print();
}

Tensor constant(Graph& graph, Type type, const auto& values) {
  const Tensor whole = graph.temporary(type, std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i) copy(fill(graph, type, 1, values[i]), slice(whole, 0, i, 1));
  return whole;
}

template <bool kInterleaved>
Tensor rope_on_three_axes(const std::vector<Tensor>& x) {
  Graph& graph = *x[0].graph;
  const Tensor positions = reshape(fill(graph, Type::I32, 15, 3, 7), {5, 3});
  const Tensor axes = constant(graph, Type::I32, rope_axes(std::array{4, 2, 2}, kInterleaved));
  return rope(x[0], positions, constant(graph, Type::F32, rope_frequencies(16, 500)), {op::Rope::Pairing::halves, 1},
              axes);
}

void record_compositions() {
  using In = const std::vector<Tensor>&;
  const Shape shape{6, 5, 4, 2};
  record_composed("concat", {shape, {6, 5, 3, 2}}, [](In x) { return concat(x[0], x[1], 2); });
  record_composed("pad", {shape}, [](In x) { return pad(x[0], {1, 0, 2, 0}, {3, 1, 0, 1}); });
  record_composed("acc", {shape, {3, 2, 2}}, [](In x) { return acc(x[0], x[1], {2, 6, 60, 0}, 7); });
  record_composed("sum", {shape}, [](In x) { return sum(x[0]); });
  record_composed("group_norm", {shape}, [](In x) { return group_norm(x[0], 2, 0.1F); });
  record_composed("glu", {shape}, [](In x) { return glu(op::Unary::Kind::sigmoid, x[0]); });
  record_composed("sections", {{16, 2, 5}}, rope_on_three_axes<false>);
  record_composed("interleaved", {{16, 2, 5}}, rope_on_three_axes<true>);
  for (const Shape& keys : {Shape{8, 70, 2, 3}, {8, 128, 2, 1}, {8, 4, 2, 2}}) {
    const std::vector<Shape> qkv{{8, 9, 4, keys[3]}, keys, {5, keys[1], 2, keys[3]}};
    record_composed("attention", qkv, [](In x) { return attention(x[0], x[1], x[2], {.causal = false}); });
    if (keys[1] >= 9) record_composed("causal", qkv, [](In x) { return attention(x[0], x[1], x[2]); });
  }
}

void record_cases() {
  const auto device = reference_device(run_and_record);
  for (const Recipe& recipe : all_recipes({})) {
    if (recipe.op != "GRAPH" && recipe.fused != "Linear") run_on(*device, recipe.phase, recipe.build);
  }
}

}  // namespace
}  // namespace wayra::harness

int main() {
  wayra::harness::record_cases();
  wayra::harness::record_compositions();
}
