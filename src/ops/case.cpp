#include "ops/case.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backends/reference/host_copy.h"
#include "backends/reference/host_device.h"
#include "plan/plan.h"
#include "quant/convert.h"

namespace wayra::harness {
namespace {

constexpr size_t kGuardBytes = 4 * kBufferAlignment;
constexpr size_t kMostPoisonedScratch = size_t{256} << 20;
constexpr std::byte kNanByte{0xff};

// Weights are drawn from a pool, in runs of a block or of 32 floats.
const std::vector<std::byte>& block_pool(Type type) {
  static std::map<Type, std::vector<std::byte>> pools;
  std::vector<std::byte>& pool = pools[type];
  if (pool.empty()) {
    pool.resize(byte_size(type, 1 << 17));
    random_blocks(type, 1, 0.04F, pool);
  }
  return pool;
}

std::vector<double> decode(Type type, const std::byte* bytes, size_t count) {
  if (type == Type::I32) {
    const auto* integers = reinterpret_cast<const int32_t*>(bytes);
    return {integers, integers + count};
  }
  std::vector<float> values(count);
  if (count > 0) dequantize(type, bytes, values);
  return {values.begin(), values.end()};
}

template <class Request>
auto unless_declined(const Request& request) {
  try {
    return request();
  } catch (const Error& error) {
    throw Declined(error.what());
  }
}

}  // namespace

std::string_view fused_name(const Step& step) {
  constexpr std::array<std::string_view, std::variant_size_v<Step>> kNames{
      "", "Linear", "SelfAttention", "Normalize", "Experts", "DeltaNet", "RowChain"};
  return kNames[step.index()];
}

Buffer& Case::allocate(size_t bytes) {
  return *buffers_.emplace_back(unless_declined([&] { return device_.allocate(bytes); }));
}

Tensor Case::place(const Layout& dense, const void* data, Type type, const View& view) {
  const Layout layout = view.layout(type, dense.shape);
  const int64_t offset = int64_t{view.offset} * type_info(type).block;
  const int64_t elements = offset + layout.reach();
  Image image(byte_size(type, elements) + 2 * kGuardBytes, kNanByte);
  copy_on_host(dense, data, layout, &image[kGuardBytes + byte_size(type, offset)]);
  Buffer& buffer = allocate(image.size());
  placed_.push_back({&buffer, std::move(image)});
  return wayra::view(graph_.external(buffer, type, elements, kGuardBytes), layout.shape, layout.strides, offset);
}

Tensor Case::random(const Shape& shape, float scale, float mean) {
  return random(Type::F32, shape, kDense, scale, mean);
}

Tensor Case::random(Type type, const Shape& shape, const View& view, float scale, float mean) {
  if (type == Type::I32) return integers(shape, words(shape.elements()), view);
  return floats(shape, noise(shape.elements(), scale, mean), type, view);
}

Tensor Case::floats(const Shape& shape, const std::vector<float>& values, Type type, const View& view) {
  require(std::ssize(values) == shape.elements(), "{} values do not fill {}", values.size(), shape);
  return place(Layout::dense(Type::F32, shape), values.data(), type, view);
}

Tensor Case::integers(const Shape& shape, const std::vector<int32_t>& values, const View& view) {
  require(std::ssize(values) == shape.elements(), "{} values do not fill {}", values.size(), shape);
  return place(Layout::dense(Type::I32, shape), values.data(), Type::I32, view);
}

Tensor Case::poisoned(Type type, const Shape& shape, const View& view) {
  return place(Layout::dense(type, shape), Image(byte_size(type, shape), std::byte{kPoison}).data(), type, view);
}

Tensor Case::weight(Type type, const Shape& shape, const std::function<void(std::byte*)>& edit) {
  const Image& pool = block_pool(type);
  const size_t block = type_info(type).bytes;
  const size_t run = is_quantized(type) ? block : 32 * block;
  const auto bytes = std::make_shared<Image>(byte_size(type, shape));
  for (size_t offset = 0; offset < bytes->size(); offset += run) {
    const size_t source = below(static_cast<uint32_t>((pool.size() - run) / block)) * block;
    std::memcpy(&(*bytes)[offset], &pool[source], std::min(run, bytes->size() - offset));
  }
  if (edit) edit(bytes->data());
  buffers_.push_back(unless_declined([&] { return device_.load_weight({"weight", type, shape, *bytes, bytes}); }));
  return graph_.external(*buffers_.back(), type, shape);
}

Tensor Case::zeros(Type type, const Shape& shape) {
  return graph_.external(allocate(byte_size(type, shape)), type, shape);
}

Tensor Case::repeating_noise(Type type, const Shape& shape) {
  const Shape period(32 * 32771);
  Image piece(byte_size(type, period));
  copy_on_host(Layout::dense(Type::F32, period), noise(period[0]).data(), Layout::dense(type, period), piece.data());
  Buffer& buffer = allocate(byte_size(type, shape));
  for (size_t offset = 0; offset < buffer.bytes(); offset += piece.size()) {
    device_.upload(buffer, offset, std::span(piece).first(std::min(piece.size(), buffer.bytes() - offset)));
  }
  return graph_.external(buffer, type, shape);
}

void Case::keep(const Tensor& result) {
  const Graph::Value value = graph_.values()[result.value];
  if (value.buffer != nullptr) return;
  const Tensor whole{Layout::dense(result.type, result.shape), &graph_, result.value};
  graph_.output(whole, allocate(value.bytes));
}

Tensor Case::redirect(const Tensor& result, const View& view) {
  if (graph_.nodes().empty() || graph_.nodes().back().output.value != result.value) return result;
  const Graph::Node last = graph_.nodes().back();
  return graph_.add(last.op, last.inputs, poisoned(result.type, result.shape, view));
}

void Case::check(const std::string& name, const Tensor& tensor, double tolerance) {
  if (graph_.values()[tensor.value].buffer == nullptr) {
    const Tensor room = poisoned(tensor.type, tensor.shape);
    graph_.output(tensor, *graph_.values()[room.value].buffer, kGuardBytes);
  }
  checked_.push_back({{name, tensor.shape, tolerance, {}, tensor.type}, tensor});
}

std::vector<Step> Case::steps(Phase phase) const {
  const Plan plan = unless_declined([&] { return Plan(graph_, device_, phase); });
  HostBuffer nowhere(nullptr, plan.scratch_bytes(), false, nullptr);
  std::vector<Step> result = plan.bind(nowhere).steps;
  for (Step& step : result) {
    for (Operand* operand : step_operands(step)) operand->buffer = nullptr;
  }
  return result;
}

Program Case::bind(Phase phase) {
  const Plan plan = unless_declined([&] { return Plan(graph_, device_, phase); });
  const size_t bytes = plan.scratch_bytes();
  if (bytes > kMostPoisonedScratch && bytes > device_.info().free_bytes) {
    throw Declined(fmt::format("it needs {} MiB of free memory", bytes >> 20));
  }
  scratch_ = &allocate(bytes + kGuardBytes);
  return plan.bind(*scratch_);
}

void Case::reset_memory() {
  for (const Placed& placed : placed_) device_.upload(*placed.buffer, 0, placed.image);
  const size_t poisoned_bytes = scratch_->bytes() > kMostPoisonedScratch ? kGuardBytes : scratch_->bytes();
  device_.upload(*scratch_, scratch_->bytes() - poisoned_bytes, Image(poisoned_bytes, kNanByte));
}

std::unique_ptr<Executable> Case::compile(Phase phase) {
  auto executable = device_.compile(bind(phase));
  reset_memory();
  return executable;
}

void Case::wait() { device_.download(*scratch_, 0, sizeof(float)).get(); }

// What each placed buffer holds afterwards, and last the guard of the scratch memory.
std::vector<Case::Image> Case::run_once(Executable& executable) {
  reset_memory();
  executable.run();
  std::vector<Image> images;
  images.reserve(placed_.size() + 1);
  for (const Placed& placed : placed_) images.push_back(device_.download(*placed.buffer, 0, placed.image.size()).get());
  images.push_back(device_.download(*scratch_, scratch_->bytes() - kGuardBytes, kGuardBytes).get());
  return images;
}

// Reads the checked tensors in a buffer. All its other bytes must be as they were.
void Case::collect(const Placed& placed, Image& image, Outcome& outcome) {
  std::string name = fmt::format("input {}", &placed - placed_.data());
  Image expected = placed.image;
  for (auto& [result, tensor] : checked_) {
    if (graph_.values()[tensor.value].buffer != placed.buffer) continue;
    const size_t first = kGuardBytes + byte_size(tensor.type, tensor.offset);
    const Layout dense = Layout::dense(tensor.type, tensor.shape);
    Image elements(byte_size(tensor.type, tensor.shape));
    copy_on_host(tensor, &image[first], dense, elements.data());
    copy_on_host(dense, elements.data(), tensor, &expected[first]);
    result.values = decode(tensor.type, elements.data(), tensor.shape.elements());
    name = result.name;
  }
  if (expected == image) return;
  const ptrdiff_t byte = std::ranges::mismatch(expected, image).in1 - expected.begin() - ptrdiff_t{kGuardBytes};
  outcome.misbehaviour += fmt::format("  a stray write changed byte {} of the memory of {}, which has {} bytes\n", byte,
                                      name, image.size() - 2 * kGuardBytes);
}

Outcome Case::run(Phase phase) {
  const Program program = bind(phase);
  Outcome outcome;
  for (const Step& step : program.steps) {
    outcome.steps += fmt::format("    {}\n", step_label(step));
    if (!fused_name(step).empty()) outcome.fused_steps.insert(fused_name(step));
  }

  std::vector<Image> images;
  try {
    const auto executable = device_.compile(program);
    images = run_once(*executable);
    // The reference keeps no state, and its time is most of a test's.
    if (device_.info().name != "reference" && run_once(*executable) != images) {
      outcome.misbehaviour += "  a second run gave other bits\n";
    }
  } catch (const std::exception& error) {
    fail("{}\n  steps:\n{}", error.what(), outcome.steps);
  }
  if (images.back() != Image(kGuardBytes, kNanByte))
    outcome.misbehaviour += "  a stray write followed the scratch memory\n";
  for (size_t i = 0; i < placed_.size(); ++i) collect(placed_[i], images[i], outcome);
  for (Checked& checked : checked_) outcome.results.push_back(std::move(checked.result));
  return outcome;
}

}  // namespace wayra::harness
