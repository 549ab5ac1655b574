#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "graph/graph.h"

namespace wayra {

// A model's tensor, and once it is loaded, its place on the device.
struct Weight {
  Type type = Type::F32;
  Shape shape;
  Buffer* buffer = nullptr;
  size_t offset = 0;

  // As a tensor of the graph that `x` belongs to.
  Tensor beside(const Tensor& x) const { return x.graph->external(*buffer, type, shape, offset); }
};

// A family first claims the tensors that it needs, which checks them and reads none. `load` then moves them all.
class Weights {
 public:
  explicit Weights(const std::vector<HostTensor>& tensors);

  bool has(const std::string& name) const { return unclaimed_.contains(name); }
  const Shape& shape(const std::string& name) const;

  // The results live as long as this object.
  const Weight* matrix(const std::string& name, const Shape& shape);
  const Weight* vector(const std::string& name, int64_t length);
  const Weight* computed_vector(std::vector<float> values);

  // A short vector for use on the host.
  std::vector<float> read_vector(const std::string& name, int64_t length);

  void require_all_claimed() const;

  // After this, nothing here refers to the file.
  void load(Device& device, const std::function<void(double)>& progress);

 private:
  struct Claim {
    Weight* weight;
    HostTensor source;
  };

  const HostTensor& claim(const std::string& name, const Shape& expected);
  void load_vectors(Device& device);

  std::map<std::string, const HostTensor*> unclaimed_;
  std::vector<Claim> matrices_, vectors_;
  std::deque<Weight> weights_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

// An F32 tensor that owns its values.
HostTensor make_f32_tensor(std::string name, const Shape& shape, std::vector<float> values);

std::vector<float> to_floats(const HostTensor& tensor);

}  // namespace wayra
