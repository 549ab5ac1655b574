#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/reference/host_device.h"
#include "base/error.h"
#include "plan/plan.h"

namespace wayra {

// A device for looking at plans. It runs nothing, and keeps no weights.
class PlanningDevice final : public HostDevice {
 public:
  std::function<bool(const Step&)> accepts = [](const Step&) { return true; };
  bool takes_extras = false;
  int weights_loaded = 0;

  DeviceInfo info() const override { return {.name = "planning"}; }
  bool supports(const Step& step) const override { return accepts(step) && (takes_extras || !has_extras(step)); }
  std::unique_ptr<Buffer> load_weight(const HostTensor& /*matrix*/) override {
    ++weights_loaded;
    return HostBuffer::allocate(1, true);
  }
  std::unique_ptr<Executable> compile(const Program& /*program*/) override { fail("this device only plans"); }
  double measure_bandwidth() override { fail("this device only plans"); }
};

// A graph with the memory that its tensors need.
struct Sketch {
  PlanningDevice device;
  Graph graph;
  std::vector<std::unique_ptr<Buffer>> buffers;

  Buffer& allocate(size_t bytes) { return *buffers.emplace_back(device.allocate(bytes)); }
  Tensor input(const Shape& shape, Type type = Type::F32) {
    return graph.external(allocate(byte_size(type, shape)), type, shape);
  }
  Tensor weight(int64_t k, int64_t n) {
    return graph.external(*buffers.emplace_back(device.load_weight({})), Type::F16, {k, n});
  }
  void keep(const Tensor& x) { graph.output(x, allocate(byte_size(x.type, x.shape))); }

  Program program() {
    const Plan plan(graph, device, Phase::prefill);
    return plan.bind(allocate(plan.scratch_bytes()));
  }

  std::vector<std::string> labels() {
    std::vector<std::string> result;
    for (const Step& step : program().steps) result.push_back(step_label(step));
    return result;
  }
};

}  // namespace wayra
