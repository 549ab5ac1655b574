#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "device/device.h"
#include "ops/random.h"
#include "ops/view.h"
#include "wayra/graph.h"

namespace wayra::harness {

// The device said, before any work, that it cannot run a case.
class Declined : public Error {
 public:
  using Error::Error;
};

// A checked tensor after a run.
struct Result {
  std::string name;
  Shape shape;
  double tolerance = 0;
  std::vector<double> values;  // wide enough for every type
  Type type = Type::F32;
};

struct Outcome {
  std::vector<Result> results;
  std::string steps;         // their labels, one a line
  std::string misbehaviour;  // a write outside a tensor, or a second run that differed
  std::set<std::string_view> fused_steps;
};

// "Linear"; empty for a plain op.
std::string_view fused_name(const Step& step);

// A small graph with seeded data, on one device. The same calls give the same data on any device.
// Each tensor lies between guard bytes that read as NaN, as do the gaps in it, and scratch memory starts as NaN.
class Case : public Random {
 public:
  // What an output holds where nothing wrote: about 8e37 as F32 or BF16, NaN as F16.
  static constexpr uint8_t kPoison = 0x7e;

  explicit Case(Device& device) : device_(device) {}

  Graph& graph() { return graph_; }

  Tensor random(const Shape& shape, float scale = 1, float mean = 0);
  Tensor random(Type type, const Shape& shape, const View& view = kDense, float scale = 1, float mean = 0);
  Tensor floats(const Shape& shape, const std::vector<float>& values, Type type = Type::F32, const View& view = kDense);
  Tensor integers(const Shape& shape, const std::vector<int32_t>& values, const View& view = kMisaligned);
  Tensor integers(const std::vector<int32_t>& values) { return integers(std::ssize(values), values); }
  Tensor poisoned(Type type, const Shape& shape, const View& view = kDense);

  // Random, of deviation about 0.04. `edit` may change its bytes.
  Tensor weight(Type type, const Shape& shape, const std::function<void(std::byte*)>& edit = {});
  Tensor weight(Type type, int64_t k, int64_t n, const std::function<void(std::byte*)>& edit = {}) {
    return weight(type, {k, n}, edit);
  }

  // For tensors too large to keep on the host. They have no guards, and cannot be checked.
  Tensor zeros(Type type, const Shape& shape);
  Tensor repeating_noise(Type type, const Shape& shape);
  void keep(const Tensor& result);

  // Has the last op, which made `result`, write it with this layout instead.
  Tensor redirect(const Tensor& result, const View& view);

  // Compares a whole temporary, or a tensor from above, after the run. `tolerance` bounds the relative error of each
  // row; 0 asks for equality.
  void check(const std::string& name, const Tensor& tensor, double tolerance);

  std::vector<Step> steps(Phase phase) const;

  // With the inputs in place, and ready to run.
  std::unique_ptr<Executable> compile(Phase phase);
  void wait();

  // Plans the graph and runs it twice.
  Outcome run(Phase phase);

 private:
  using Image = std::vector<std::byte>;

  struct Placed {
    Buffer* buffer;
    Image image;  // of the whole buffer before a run
  };
  struct Checked {
    Result result;
    Tensor tensor;
  };

  Buffer& allocate(size_t bytes);
  Tensor place(const Layout& dense, const void* data, Type type, const View& view);
  Program bind(Phase phase);
  void reset_memory();
  std::vector<Image> run_once(Executable& executable);
  void collect(const Placed& placed, Image& image, Outcome& outcome);

  Device& device_;
  Graph graph_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<Placed> placed_;
  std::vector<Checked> checked_;
  Buffer* scratch_ = nullptr;
};

}  // namespace wayra::harness
