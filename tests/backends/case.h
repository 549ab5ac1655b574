#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "graph/graph.h"

namespace wayra::harness {

// A checked tensor after a run.
struct Result {
  std::string name;
  Shape shape;
  double tolerance = 0;
  std::vector<double> values;  // wide enough for every type
};

struct Outcome {
  std::vector<Result> results;
  std::string steps;  // their labels, one a line
  size_t fused_steps = 0;
  std::string misbehaviour;  // a write outside a tensor, or a second run that differed
};

// A small graph with seeded data, on one device. The same calls give the same data on any device.
// Each tensor lies between guard bytes that read as NaN, and scratch memory starts as NaN.
class Case {
 public:
  // What an output holds where nothing wrote: about 8e37 as F32 or BF16, NaN as F16.
  static constexpr uint8_t kPoison = 0x7e;

  explicit Case(Device& device) : device_(device) {}

  Graph& graph() { return graph_; }

  void seed(uint64_t value) { state_ = value; }
  uint32_t below(uint32_t limit);
  std::vector<float> noise(int64_t count, float scale = 1, float mean = 0);  // bell-shaped, of deviation `scale`

  Tensor random(const Shape& shape, float scale = 1, float mean = 0);
  Tensor floats(const Shape& shape, const std::vector<float>& values, Type type = Type::F32);
  Tensor integers(const Shape& shape, const std::vector<int32_t>& values);  // aligned to 4 bytes only
  Tensor integers(const std::vector<int32_t>& values) { return integers(std::ssize(values), values); }
  Tensor poisoned(Type type, const Shape& shape);

  // Random, of deviation about 0.04. `edit` may change its bytes.
  Tensor weight(Type type, int64_t k, int64_t n, const std::function<void(std::byte*)>& edit = {});

  // Compares a whole temporary, or a tensor from above, after the run. `tolerance` bounds the relative error of each
  // row; 0 asks for equality.
  void check(const std::string& name, const Tensor& tensor, double tolerance);

  // Plans the graph and runs it twice.
  Outcome run(Phase phase);

 private:
  struct Placed {
    Buffer* buffer;
    size_t offset;
    std::vector<std::byte> image;  // of the whole buffer before a run
  };
  struct Checked {
    Result result;
    Type type;
    const Buffer* buffer;
  };

  const Placed& place(std::span<const std::byte> bytes, size_t misalignment = 0);
  const Placed& place_poison(size_t bytes);
  std::vector<std::vector<std::byte>> run_once(Executable& executable, Buffer& scratch);

  Device& device_;
  Graph graph_;
  uint64_t state_ = 0;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<Placed> placed_;
  std::vector<Checked> checked_;
};

}  // namespace wayra::harness
