#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"
#include "models/adapter.h"
#include "models/rearrange.h"
#include "wayra/graph.h"

namespace wayra {

// A model's tensor, and once it is loaded, its place on the device.
struct Weight {
  Type type = Type::F32;
  Shape shape;
  Buffer* buffer = nullptr;
  size_t offset = 0;

  // From a LoRA adapter.
  struct Factors {
    const Weight *down, *up;
  };
  std::vector<Factors> added;       // to the products
  std::vector<Factors> added_rows;  // to the rows; a tied output matrix is left as it is

  // As a tensor of the graph that `x` belongs to.
  Tensor beside(const Tensor& x) const { return x.graph->external(*buffer, type, shape, offset); }

  Tensor times(const Tensor& x) const;
  Tensor times(const Tensor& x, const Tensor& ids) const;
  Tensor rows(const Tensor& ids) const;
};

// Where a model's tensors go.
struct WeightTarget {
  std::function<std::unique_ptr<Buffer>(std::span<const std::byte>)> load_vectors;
  std::function<std::unique_ptr<Buffer>(const std::string& source, HostTensor matrix)> load_matrix;
};

// A family first claims the tensors that it needs, which checks them and reads no matrix. `load` then moves them all.
class Weights {
 public:
  using Arrange = std::function<HostTensor(const HostTensor&)>;

  explicit Weights(const std::vector<HostTensor>& tensors);

  bool has(const std::string& name) const { return unclaimed_.contains(name); }
  const Shape& shape(const std::string& name) const;

  // For a tensor that is not loaded as it is stored.
  const HostTensor& claim(const std::string& name, const Shape& expected);

  // Of the tensors whose names begin so, which running the model does not need.
  void ignore(const std::string& prefix);

  // The results live as long as this object. A matrix may be a stack of them; a vector is any small F32 tensor.
  const Weight* matrix(const std::string& name, const Shape& shape);
  const Weight* vector(const std::string& name, const Shape& shape);
  const Weight* vector(HostTensor values);

  // What `arrange` makes of a claimed tensor when the time comes to load it.
  const Weight* matrix(const HostTensor& source, Type type, const Shape& shape, Arrange arrange);
  const Weight* matrix_rows(const HostTensor& source, const Selection& rows);

  // A short vector for use on the host.
  std::vector<float> read_vector(const std::string& name, int64_t length);

  void require_all_claimed() const;

  // Whether the file's tensor is loaded as a matrix, whole or by rows. If so, `add` can put a product beside it.
  bool keeps_rows(const std::string& name) const;
  void add(const std::string& name, const LowRank& product);

  // After this, nothing here refers to the file.
  void load(const WeightTarget& target, const std::function<void(double)>& progress);

 private:
  struct Claim {
    Weight* weight;
    HostTensor source;
    Arrange arrange;  // optional
    bool keeps_rows = true;

    HostTensor tensor() const { return arrange ? arrange(source) : source; }
  };

  void load_vectors(const WeightTarget& target);

  std::map<std::string, const HostTensor*> unclaimed_;
  std::vector<Claim> matrices_, vectors_;
  std::deque<Weight> weights_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

}  // namespace wayra
