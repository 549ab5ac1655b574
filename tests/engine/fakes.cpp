#include "engine/fakes.h"

#include <algorithm>
#include <cmath>

namespace wayra {
namespace {

constexpr int kWidth = TinyModel::kWidth;
constexpr int kRows[] = {TinyModel::kVocabulary, TinyModel::kPositions, kWidth, kWidth, kWidth, kWidth, kWidth, kWidth,
                         TinyModel::kVocabulary};

}  // namespace

TinyModel::TinyModel(Device& device, float weight_error, const Kinds& kinds, const LoadWeight& load_weight) {
  std::get<PagedCache>(info_.layers[0]).window = kinds.window;
  if (kinds.window > 0) info_.layers.emplace_back(BorrowedCache{0});
  if (kinds.recurrent) info_.layers.emplace_back(RecurrentState{{kWidth, 2}, {kWidth, kWidth, 1}});
  std::mt19937 random(7);
  std::normal_distribution<float> normal(0, 0.5F);
  for (const int rows : kRows) {
    const auto values = std::make_shared<std::vector<float>>(static_cast<size_t>(rows) * kWidth);
    for (float& value : *values) {
      value = normal(random);
      value += weight_error * std::sin(1000 * value);
    }
    if (weights_.empty()) values->back() = NAN;
    // The tables count as mapped, so a group has both kinds of weight to move.
    const HostTensor matrix{"w", Type::F32, {kWidth, rows}, std::as_bytes(std::span(*values)), values, rows != kWidth};
    weights_.push_back(load_weight ? load_weight(matrix) : device.load_weight(matrix));
  }
  std::vector<float> bias(kVocabulary);
  bias[kPoisonedToken] = -100;
  output_bias_ = device.allocate(bias.size() * sizeof(float));
  device.upload(*output_bias_, 0, std::as_bytes(std::span(bias)));
}

Tensor TinyModel::forward(const Batch& batch) const {
  Graph& graph = *batch.tokens.graph;
  size_t used = 0;
  const auto next_weight = [&] {
    const size_t index = used++;
    return graph.external(*weights_[index], Type::F32, {kWidth, kRows[index]});
  };
  const int64_t tokens = batch.tokens.shape[0];
  Tensor x = get_rows(next_weight(), batch.tokens);
  x = x + get_rows(next_weight(), batch.positions);
  for (size_t layer = 0; layer < batch.layers.size(); ++layer) {
    const Batch::Layer& cache = batch.layers[layer];
    const Tensor normed = rms_norm(x, 1e-5F);
    const op::Attention op{.scale = 0.35F, .window = layer == 1 ? 0 : std::get<PagedCache>(info_.layers[0]).window};
    if (std::holds_alternative<RecurrentState>(info_.layers[layer])) {
      x = x + recur(normed, cache);
      continue;
    }
    if (std::holds_alternative<BorrowedCache>(info_.layers[layer])) {
      const Tensor q = reshape(normed, {kWidth / 2, 2, tokens});
      x = x + reshape(attention(q, cache.keys, cache.values, cache.sequences, op), {kWidth, tokens});
      continue;
    }
    const auto project = [&] { return reshape(matmul(next_weight(), normed), {kWidth / 2, 2, tokens}); };
    const Tensor q = project();
    const Tensor keys = cache_append(cache.keys, project(), cache.slots);
    const Tensor values = cache_append(cache.values, project(), cache.slots);
    x = x + reshape(attention(q, keys, values, cache.sequences, op), {kWidth, tokens});
  }
  if (batch.output_rows) x = get_rows(x, *batch.output_rows);
  return matmul(next_weight(), rms_norm(x, 1e-5F)) + graph.external(*output_bias_, Type::F32, kVocabulary);
}

// It forgets slowly and weighs much, so a wrong state changes the text.
Tensor TinyModel::recur(const Tensor& x, const Batch::Layer& layer) const {
  const int64_t tokens = x.shape[1];
  const Tensor taps = fill(*x.graph, Type::F32, {3, kWidth}, 0.5, 0.25);
  const Tensor mixed = short_convolution(x, taps, layer.recurrence, layer.convolution_states);
  const Tensor heads = reshape(x, {kWidth, 1, tokens});
  const Tensor recalled =
      delta_rule(heads, reshape(mixed, heads.shape), heads, fill(*x.graph, Type::F32, {1, tokens}, -0.001),
                 fill(*x.graph, Type::F32, {1, tokens}, 0.1), layer.recurrence, layer.states, {1e-6F});
  return scale(reshape(recalled, x.shape), 30);
}

class FakeDevice::Queued : public Executable {
 public:
  Queued(FakeDevice& device, std::unique_ptr<Executable> inner) : device_(device), inner_(std::move(inner)) {}

  void run() override {
    if (device_.before_run) device_.before_run();
    ++device_.runs;
    device_.queue_.emplace_back([this] { inner_->run(); });
  }

  std::vector<double> profile() override {
    for (; !device_.queue_.empty(); device_.queue_.pop_front()) device_.queue_.front()();
    return inner_->profile();
  }

 private:
  FakeDevice& device_;
  std::unique_ptr<Executable> inner_;
};

DeviceInfo FakeDevice::info() const {
  return {.name = "fake", .free_bytes = free_bytes, .asynchronous = asynchronous_, .prefill_chunk = prefill_chunk_};
}

std::unique_ptr<Buffer> FakeDevice::allocate(size_t bytes) {
  ++allocations;
  allocated_bytes += bytes;
  return inner_->allocate(bytes);
}

void FakeDevice::upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) {
  ++uploads;
  queue_.emplace_back([this, &buffer, offset, copy = std::vector(bytes.begin(), bytes.end())] {
    inner_->upload(buffer, offset, copy);
  });
}

std::future<std::vector<std::byte>> FakeDevice::download(const Buffer& buffer, size_t offset, size_t bytes) {
  downloaded_bytes += bytes;
  const auto result = std::make_shared<std::vector<std::byte>>();
  queue_.emplace_back(
      [this, &buffer, offset, bytes, result] { *result = inner_->download(buffer, offset, bytes).get(); });
  auto future = std::async(std::launch::deferred, [this, result] {
    for (; result->empty(); queue_.pop_front()) queue_.front()();
    idle_waits += queue_.empty() ? 1 : 0;
    return *result;
  });
  if (!asynchronous_) future.wait();
  return future;
}

std::unique_ptr<Executable> FakeDevice::compile(const Program& program) {
  ++compilations;
  return std::make_unique<Queued>(*this, inner_->compile(program));
}

}  // namespace wayra
