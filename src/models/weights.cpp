#include "models/weights.h"

#include <span>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "base/printable.h"
#include "quant/convert.h"

namespace wayra {

HostTensor make_f32_tensor(std::string name, const Shape& shape, std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {std::move(name), Type::F32, shape, std::as_bytes(std::span(*owner)), owner};
}

std::vector<float> to_floats(const HostTensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  dequantize(tensor.type, tensor.bytes.data(), values);
  return values;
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

const Weight* Weights::matrix(const std::string& name, const Shape& shape) {
  const HostTensor& source = claim(name, shape);
  matrices_.push_back({&weights_.emplace_back(Weight{source.type, shape}), source});
  return &weights_.back();
}

const Weight* Weights::vector(const std::string& name, int64_t length) {
  const HostTensor& source = claim(name, length);
  vectors_.push_back({&weights_.emplace_back(Weight{Type::F32, length}), source});
  return &weights_.back();
}

const Weight* Weights::computed_vector(std::vector<float> values) {
  const Shape shape = std::ssize(values);
  vectors_.push_back({&weights_.emplace_back(Weight{Type::F32, shape}), make_f32_tensor("", shape, std::move(values))});
  return &weights_.back();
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

// All share one allocation and one upload.
void Weights::load_vectors(Device& device) {
  size_t bytes = 0;
  for (const Claim& vector : vectors_) {
    vector.weight->offset = bytes;
    bytes += round_up(byte_size(Type::F32, vector.weight->shape), kBufferAlignment);
  }
  Buffer& buffer = *buffers_.emplace_back(device.allocate(bytes));
  std::vector<float> packed(bytes / sizeof(float));
  for (const auto& [weight, source] : std::exchange(vectors_, {})) {
    weight->buffer = &buffer;
    dequantize(source.type, source.bytes.data(),
               std::span(packed).subspan(weight->offset / sizeof(float), weight->shape[0]));
  }
  device.upload(buffer, 0, std::as_bytes(std::span(packed)));
}

void Weights::load(Device& device, const std::function<void(double)>& progress) {
  load_vectors(device);
  size_t total = 0;
  for (const Claim& matrix : matrices_) total += matrix.source.bytes.size();
  size_t done = 0;
  for (const auto& [weight, source] : std::exchange(matrices_, {})) {
    weight->buffer = buffers_.emplace_back(device.load_weight(source)).get();
    done += source.bytes.size();
    if (progress) progress(static_cast<double>(done) / static_cast<double>(total));
  }
}

}  // namespace wayra
