#include "backends/case.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/portable.h"
#include "base/small_float.h"
#include "plan/plan.h"
#include "quant/convert.h"

namespace wayra::harness {
namespace {

constexpr size_t kGuardBytes = 4 * kBufferAlignment;
constexpr std::byte kNanByte{0xff};

// SplitMix64: unlike the standard distributions, the same everywhere.
uint64_t next_random(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// The sum of three uniform draws, of deviation 1.
float next_bell(uint64_t& state) {
  constexpr int kBits = 21;
  constexpr uint64_t kMask = (1 << kBits) - 1;
  const uint64_t bits = next_random(state);
  return static_cast<float>((bits & kMask) + (bits >> kBits & kMask) + (bits >> 2 * kBits & kMask)) * (2.0F / kMask) -
         3;
}

// Encoding is slow, so weights are drawn from a pool of blocks. Each 16 values have their own spread and mean, so that
// a wrong sub-scale shows.
const std::vector<std::byte>& block_pool(Type type) {
  static std::map<Type, std::vector<std::byte>> pools;
  std::vector<std::byte>& pool = pools[type];
  if (!pool.empty()) return pool;
  std::vector<float> values(size_t{1} << 16);
  uint64_t state = 0;
  for (size_t first = 0; first < values.size(); first += 16) {
    const float spread = 0.04F + 0.012F * next_bell(state);
    const float mean = 0.01F * next_bell(state);
    for (size_t i = first; i < first + 16; ++i) values[i] = mean + spread * next_bell(state);
  }
  pool.resize(byte_size(type, std::ssize(values)));
  quantize(type, values, pool.data());
  return pool;
}

std::vector<double> decode(Type type, const std::byte* bytes, size_t count) {
  if (type == Type::I32) {
    std::vector<int32_t> integers(count);
    std::memcpy(integers.data(), bytes, count * sizeof(int32_t));
    return {integers.begin(), integers.end()};
  }
  std::vector<float> values(count);
  dequantize(type, bytes, values);
  return {values.begin(), values.end()};
}

}  // namespace

uint32_t Case::below(uint32_t limit) { return static_cast<uint32_t>(next_random(state_) % limit); }

std::vector<float> Case::noise(int64_t count, float scale, float mean) {
  std::vector<float> values(count);
  for (float& value : values) value = mean + scale * next_bell(state_);
  return values;
}

const Case::Placed& Case::place(std::span<const std::byte> bytes, size_t misalignment) {
  const size_t offset = kGuardBytes + misalignment;
  std::vector<std::byte> image(offset + bytes.size() + kGuardBytes, kNanByte);
  std::memcpy(&image[offset], bytes.data(), bytes.size());
  Buffer* buffer = buffers_.emplace_back(device_.allocate(image.size())).get();
  return placed_.emplace_back(Placed{buffer, offset, std::move(image)});
}

const Case::Placed& Case::place_poison(size_t bytes) { return place(std::vector(bytes, std::byte{kPoison})); }

Tensor Case::random(const Shape& shape, float scale, float mean) {
  return floats(shape, noise(shape.elements(), scale, mean));
}

Tensor Case::floats(const Shape& shape, const std::vector<float>& values, Type type) {
  require(std::ssize(values) == shape.elements(), "{} values do not fill {}", values.size(), shape);
  std::vector<std::byte> bytes(byte_size(type, shape));
  if (type == Type::F32) {
    std::memcpy(bytes.data(), values.data(), bytes.size());
  } else {
    auto* bits = reinterpret_cast<uint16_t*>(bytes.data());
    std::ranges::transform(values, bits, type == Type::F16 ? to_f16 : to_bf16);
  }
  const Placed& placed = place(bytes);
  return graph_.external(*placed.buffer, type, shape, placed.offset);
}

Tensor Case::integers(const Shape& shape, const std::vector<int32_t>& values) {
  require(std::ssize(values) == shape.elements(), "{} values do not fill {}", values.size(), shape);
  const Placed& placed = place(std::as_bytes(std::span(values)), sizeof(int32_t));
  return graph_.external(*placed.buffer, Type::I32, shape, placed.offset);
}

Tensor Case::poisoned(Type type, const Shape& shape) {
  const Placed& placed = place_poison(byte_size(type, shape));
  return graph_.external(*placed.buffer, type, shape, placed.offset);
}

Tensor Case::weight(Type type, int64_t k, int64_t n, const std::function<void(std::byte*)>& edit) {
  const std::vector<std::byte>& pool = block_pool(type);
  const size_t block = type_info(type).bytes;
  const auto bytes = std::make_shared<std::vector<std::byte>>(byte_size(type, {k, n}));
  for (size_t offset = 0; offset < bytes->size(); offset += block) {
    std::memcpy(&(*bytes)[offset], &pool[below(static_cast<uint32_t>(pool.size() / block)) * block], block);
  }
  if (edit) edit(bytes->data());
  Buffer& buffer = *buffers_.emplace_back(device_.load_weight({"weight", type, {k, n}, *bytes, bytes}));
  return graph_.external(buffer, type, {k, n});
}

void Case::check(const std::string& name, const Tensor& tensor, double tolerance) {
  if (graph_.values()[tensor.value].buffer == nullptr) {
    const Placed& placed = place_poison(byte_size(tensor.type, tensor.shape));
    graph_.output(tensor, *placed.buffer, placed.offset);
  }
  checked_.push_back({{name, tensor.shape, tolerance}, tensor.type, graph_.values()[tensor.value].buffer});
}

std::vector<std::vector<std::byte>> Case::run_once(Executable& executable, Buffer& scratch) {
  for (const Placed& placed : placed_) device_.upload(*placed.buffer, 0, placed.image);
  device_.upload(scratch, 0, std::vector(scratch.bytes(), kNanByte));
  executable.run();
  std::vector<std::vector<std::byte>> images;
  images.reserve(placed_.size());
  for (const Placed& placed : placed_) images.push_back(device_.download(*placed.buffer, 0, placed.image.size()).get());
  return images;
}

Outcome Case::run(Phase phase) {
  const Plan plan(graph_, device_, phase);
  const auto scratch = device_.allocate(plan.scratch_bytes() + kGuardBytes);
  const Program program = plan.bind(*scratch);
  Outcome outcome;
  for (const Step& step : program.steps) {
    outcome.steps += fmt::format("    {}\n", step_label(step));
    outcome.fused_steps += std::holds_alternative<step::Plain>(step) ? 0 : 1;
  }

  std::vector<std::vector<std::byte>> images;
  try {
    const auto executable = device_.compile(program);
    images = run_once(*executable, *scratch);
    // The reference keeps no state, and its time is most of a test's.
    if (device_.info().name != "reference" && run_once(*executable, *scratch) != images) {
      outcome.misbehaviour += "  a second run gave other bits\n";
    }
    if (device_.download(*scratch, plan.scratch_bytes(), kGuardBytes).get() != std::vector(kGuardBytes, kNanByte)) {
      outcome.misbehaviour += "  bytes after the scratch memory were overwritten\n";
    }
  } catch (const std::exception& error) {
    fail("{}\n  steps:\n{}", error.what(), outcome.steps);
  }

  for (size_t i = 0; i < placed_.size(); ++i) {
    const Placed& placed = placed_[i];
    std::vector<std::byte> expected = placed.image;
    const auto checked = std::ranges::find(checked_, placed.buffer, &Checked::buffer);
    if (checked != checked_.end()) {
      const std::byte* data = &images[i][placed.offset];
      checked->result.values = decode(checked->type, data, checked->result.shape.elements());
      std::memcpy(&expected[placed.offset], data, byte_size(checked->type, checked->result.shape));
    }
    if (const auto changed = std::ranges::mismatch(expected, images[i]).in1; changed != expected.end()) {
      outcome.misbehaviour += fmt::format("  byte {} of {}, which has {} bytes, was overwritten\n",
                                          changed - expected.begin() - static_cast<ptrdiff_t>(placed.offset),
                                          checked != checked_.end() ? checked->result.name : fmt::format("input {}", i),
                                          expected.size() - placed.offset - kGuardBytes);
    }
  }
  for (Checked& checked : checked_) outcome.results.push_back(std::move(checked.result));
  return outcome;
}

}  // namespace wayra::harness
