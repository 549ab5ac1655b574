#include "models/weights.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "base/printable.h"
#include "quant/convert.h"

namespace wayra {

Tensor Weight::times(const Tensor& x) const {
  Tensor y = matmul(beside(x), x);
  for (const auto& [down, up] : added) y = y + matmul(up->beside(x), matmul(down->beside(x), x));
  return y;
}

Tensor Weight::times(const Tensor& x, const Tensor& ids) const {
  Tensor y = expert_matmul(beside(x), x, ids);
  for (const auto& [down, up] : added)
    y = y + expert_matmul(up->beside(x), expert_matmul(down->beside(x), x, ids), ids);
  return y;
}

Tensor Weight::rows(const Tensor& ids) const {
  Tensor y = get_rows(beside(ids), ids);
  for (const auto& [down, up] : added_rows) y = y + matmul(up->beside(ids), get_rows(down->beside(ids), ids));
  return y;
}

Weights::Weights(const std::vector<HostTensor>& tensors) {
  for (const HostTensor& tensor : tensors) unclaimed_.emplace(tensor.name, &tensor);
}

const Shape& Weights::shape(const std::string& name) const {
  require(has(name), "the tensor {} is missing", name);
  return unclaimed_.at(name)->shape;
}

const HostTensor& Weights::claim(const std::string& name, const Shape& expected) {
  require(shape(name) == expected, "{} has the shape {}, but the model's settings call for {}", name, shape(name),
          expected);
  const HostTensor& tensor = *unclaimed_.extract(name).mapped();
  require(tensor.type != Type::I32, "{} holds integers, not weights", name);
  return tensor;
}

void Weights::ignore(const std::string& prefix) {
  auto next = unclaimed_.lower_bound(prefix);
  while (next != unclaimed_.end() && next->first.starts_with(prefix)) next = unclaimed_.erase(next);
}

const Weight* Weights::matrix(const std::string& name, const Shape& shape) {
  const HostTensor& source = claim(name, shape);
  return matrix(source, source.type, shape, {});
}

const Weight* Weights::matrix(const HostTensor& source, Type type, const Shape& shape, Arrange arrange) {
  const bool whole = !arrange;
  matrices_.push_back({&weights_.emplace_back(Weight{type, shape}), source, std::move(arrange), whole});
  return &weights_.back();
}

const Weight* Weights::matrix_rows(const HostTensor& source, const Selection& rows) {
  matrix(source, source.type, {source.shape[0], count_selected(rows), source.shape[2]},
         [rows](const HostTensor& whole) { return select(whole, 1, rows); });
  matrices_.back().keeps_rows = true;
  return matrices_.back().weight;
}

const Weight* Weights::vector(const std::string& name, const Shape& shape) { return vector(claim(name, shape)); }

const Weight* Weights::vector(HostTensor values) {
  Weight& weight = weights_.emplace_back(Weight{Type::F32, values.shape});
  vectors_.push_back({&weight, std::move(values)});
  return &weight;
}

std::vector<float> Weights::read_vector(const std::string& name, int64_t length) {
  return to_floats(claim(name, length));
}

void Weights::require_all_claimed() const {
  if (unclaimed_.empty()) return;
  const std::string others = unclaimed_.size() > 1 ? fmt::format(" (and {} more)", unclaimed_.size() - 1) : "";
  fail("the tensor {}{} has no place in this model; running without it would give wrong results",
       printable(unclaimed_.begin()->first), others);
}

bool Weights::keeps_rows(const std::string& name) const {
  const auto loads = [&](const Claim& matrix) { return matrix.source.name == name; };
  return std::ranges::any_of(matrices_, loads) &&
         std::ranges::all_of(matrices_, [&](const Claim& matrix) { return !loads(matrix) || matrix.keeps_rows; });
}

// The factors take the matrix's name, so that they go where it goes.
void Weights::add(const std::string& name, const LowRank& product) {
  const auto factor = [&](HostTensor tensor) {
    tensor.name = name + ".lora";
    return matrix(tensor, tensor.type, tensor.shape, {});
  };
  const Weight* down = factor(product.down);
  for (size_t index = 0; index < matrices_.size(); ++index) {  // NOLINT(modernize-loop-convert): it grows
    if (matrices_[index].source.name != name) continue;
    const Claim base = matrices_[index];
    const Weight* up = factor(base.arrange ? base.arrange(product.up) : product.up);
    (product.of_table ? base.weight->added_rows : base.weight->added).push_back({down, up});
  }
}

// All share one allocation and one upload.
void Weights::load_vectors(const WeightTarget& target) {
  size_t bytes = 0;
  for (const Claim& vector : vectors_) {
    vector.weight->offset = bytes;
    bytes += round_up(byte_size(Type::F32, vector.weight->shape), kBufferAlignment);
  }
  std::vector<float> packed(bytes / sizeof(float));
  for (const Claim& vector : vectors_) {
    const Weight& weight = *vector.weight;
    dequantize(vector.source.type, vector.source.bytes.data(),
               std::span(packed).subspan(weight.offset / sizeof(float), weight.shape.elements()));
  }
  Buffer& buffer = *buffers_.emplace_back(target.load_vectors(std::as_bytes(std::span(packed))));
  for (const Claim& vector : std::exchange(vectors_, {})) vector.weight->buffer = &buffer;
}

void Weights::load(const WeightTarget& target, const std::function<void(double)>& progress) {
  load_vectors(target);
  size_t total = 0;
  for (const Claim& matrix : matrices_) total += byte_size(matrix.weight->type, matrix.weight->shape);
  size_t done = 0;
  for (const Claim& matrix : std::exchange(matrices_, {})) {
    matrix.weight->buffer = buffers_.emplace_back(target.load_matrix(matrix.source.name, matrix.tensor())).get();
    done += byte_size(matrix.weight->type, matrix.weight->shape);
    if (progress) progress(static_cast<double>(done) / static_cast<double>(total));
  }
}

}  // namespace wayra
