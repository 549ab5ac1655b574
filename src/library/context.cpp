#include <algorithm>

#include "backends/reference/host_copy.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "device/device_group.h"
#include "device/registry.h"
#include "graph/shape_rules.h"
#include "quant/convert.h"
#include "wayra/wayra.h"

namespace wayra {
namespace {

void check_weight(Type type, const Shape& shape) {
  check_extents(shape);
  require(type != Type::I32 && shape.rank() <= 3 && shape.elements() > 0 && shape[0] % type_info(type).block == 0,
          "{} {} cannot be a weight: that is a matrix or a stack of them, not empty and not I32, with rows of whole "
          "blocks of {}",
          type, shape, type_info(type).block);
}

void check_size(size_t bytes, Type from, Type type, const Shape& shape) {
  require(bytes == byte_size(from, shape), "{} {} takes {} bytes of {}, but {} were given", type, shape,
          byte_size(from, shape), from, bytes);
}

}  // namespace

// An assignment replaces the device before the buffer, so the buffer holds on to its device too.
Array::Array(std::shared_ptr<Device> device, std::unique_ptr<Buffer> buffer, Type type, const Shape& shape)
    : device_(std::move(device)),
      buffer_(buffer.release(), [owner = device_](const Buffer* memory) { delete memory; }),
      type_(type),
      shape_(shape) {}

void Array::write(std::span<const float> values) const { write(Type::F32, std::as_bytes(values)); }
void Array::write(std::span<const int32_t> values) const { write(Type::I32, std::as_bytes(values)); }
void Array::write(std::span<const std::byte> bytes) const { write(type_, bytes); }

void Array::write(Type type, std::span<const std::byte> bytes) const {
  require(!buffer_->is_weight(), "the weight {} {} cannot be written", type_, shape_);
  check_size(bytes.size(), type, type_, shape_);
  if (bytes.empty()) return;
  if (type == type_) return device_->upload(*buffer_, 0, bytes);
  std::vector<std::byte> converted(byte_size(type_, shape_));
  copy_on_host(Layout::dense(type, shape_), bytes.data(), Layout::dense(type_, shape_), converted.data());
  device_->upload(*buffer_, 0, converted);
}

Context::Context(std::string_view device, const ContextOptions& options) {
  require(options.threads >= 0 && options.threads <= ThreadPool::kMaxThreads, "a context takes 0 to {} threads, not {}",
          ThreadPool::kMaxThreads, options.threads);
  GroupOptions group{.device = {.threads = options.threads}, .notify = options.notify};
  if (!group.notify) group.notify = [](const std::string& note) { fmt::print(stderr, "note: {}\n", note); };
  device_ = std::make_shared<DeviceGroup>(open_device(device, group.device), group);
}

std::vector<std::string> Context::devices() {
  std::vector<std::string> names;
  for (const DeviceInfo& info : survey_devices().devices) names.push_back(info.name);
  return names;
}

std::string Context::device() const { return device_->info().name; }

Array Context::array(Type type, const Shape& shape) const {
  check_storable(type, shape);
  return {device_, device_->allocate(std::max<size_t>(byte_size(type, shape), 1)), type, shape};
}

Array Context::array(Type type, const Shape& shape, std::span<const float> values) const {
  Array result = array(type, shape);
  result.write(values);
  return result;
}

Array Context::array(Type type, const Shape& shape, std::span<const int32_t> values) const {
  Array result = array(type, shape);
  result.write(values);
  return result;
}

Array Context::weight(Type type, const Shape& shape, std::span<const std::byte> bytes) const {
  check_weight(type, shape);
  check_size(bytes.size(), type, type, shape);
  return {device_, device_->load_weight({"the weight", type, shape, bytes}), type, shape};
}

Array Context::weight(Type type, const Shape& shape, std::span<const float> values) const {
  check_weight(type, shape);
  check_size(values.size_bytes(), Type::F32, type, shape);
  std::vector<std::byte> bytes(byte_size(type, shape));
  quantize(type, values, bytes.data());
  return weight(type, shape, bytes);
}

}  // namespace wayra
