#include <algorithm>
#include <type_traits>
#include <unordered_map>

#include "backends/reference/host_copy.h"
#include "base/error.h"
#include "graph/shape_rules.h"
#include "plan/plan.h"
#include "wayra/wayra.h"

namespace wayra {

struct Computation::State {
  std::shared_ptr<Device> device;
  Phase phase;
  Graph graph;
  std::unordered_map<std::shared_ptr<Buffer>, Tensor> arrays;
  std::vector<std::unique_ptr<Buffer>> results;
  std::unique_ptr<Buffer> scratch;
  std::unique_ptr<Executable> executable;
  size_t compiled_nodes = 0;

  const Graph::Value& value_of(const Tensor& x) const {
    require(x.graph == &graph, "{} {} is not a tensor of this computation", x.type, x.shape);
    return graph.values()[x.value];
  }

  // All the memory that `x` views gets a buffer of its own.
  void keep(const Tensor& x) {
    const Graph::Value& value = value_of(x);
    if (value.buffer != nullptr) return;
    const TypeInfo& info = type_info(x.type);
    const Shape whole(static_cast<int64_t>(value.bytes) / info.bytes * info.block);
    executable.reset();
    graph.output({Layout::dense(x.type, whole), &graph, x.value},
                 *results.emplace_back(device->allocate(std::max<size_t>(value.bytes, 1))));
  }

  void compile() {
    executable.reset();
    const Plan plan(graph, *device, phase);
    scratch.reset();
    scratch = device->allocate(std::max<size_t>(plan.scratch_bytes(), 1));
    executable = device->compile(plan.bind(*scratch));
    compiled_nodes = graph.nodes().size();
  }

  template <class T>
  std::vector<T> read(const Tensor& x, Type type) const {
    const Graph::Value& value = value_of(x);
    require(value.buffer != nullptr, "{} {} cannot be read: name it among the results of a run", x.type, x.shape);
    require(!is_weight(x), "the weight {} {} cannot be read; get_rows gives its values", x.type, x.shape);
    if (x.shape.elements() == 0) return {};
    std::vector<std::byte> bytes =
        device->download(*value.buffer, value.offset + byte_size(x.type, x.offset), byte_size(x.type, x.reach())).get();
    if (x.type == type && x.is_dense()) {
      if constexpr (std::is_same_v<T, std::byte>) return bytes;
      const auto* first = reinterpret_cast<const T*>(bytes.data());
      const size_t count = bytes.size() / sizeof(T);
      return {first, first + count};
    }
    std::vector<T> elements(byte_size(type, x.shape) / sizeof(T));
    copy_on_host(x, bytes.data(), Layout::dense(type, x.shape), elements.data());
    return elements;
  }
};

Computation::Computation(const Context& context, bool decoding) : state_(std::make_unique<State>()) {
  state_->device = context.device_;
  state_->phase = decoding ? Phase::decode : Phase::prefill;
}

Computation::~Computation() = default;

Graph& Computation::graph() { return state_->graph; }

Tensor Computation::use(const Array& array) {
  require(array.device_ == state_->device, "the array {} {} belongs to another context", array.type_, array.shape_);
  Tensor& tensor = state_->arrays[array.buffer_];
  if (tensor.graph == nullptr) tensor = graph().external(*array.buffer_, array.type_, array.shape_);
  return tensor;
}

void Computation::run(const std::vector<Tensor>& results) {
  for (const Tensor& result : results) state_->keep(result);
  if (!state_->executable || state_->compiled_nodes != graph().nodes().size()) state_->compile();
  state_->executable->run();
}

std::vector<float> Computation::read(const Tensor& x) const { return state_->read<float>(x, Type::F32); }
std::vector<int32_t> Computation::read_integers(const Tensor& x) const { return state_->read<int32_t>(x, Type::I32); }
std::vector<std::byte> Computation::read_bytes(const Tensor& x) const { return state_->read<std::byte>(x, x.type); }

}  // namespace wayra
