#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <random>

#include "device/registry.h"
#include "models/model.h"

namespace wayra {

// What a TinyModel has besides full attention.
struct Kinds {
  int window = 0;          // of its first layer, whose cache a later one borrows
  bool recurrent = false;  // a last layer
};

using LoadWeight = std::function<std::unique_ptr<Buffer>(const HostTensor&)>;

// Two layers of attention with random weights: every earlier token and its position sway the next.
class TinyModel : public Model {
 public:
  static constexpr int kVocabulary = 200;
  static constexpr int kWidth = 16;
  static constexpr int kPositions = 512;
  static constexpr int32_t kPoisonedToken = kVocabulary - 1;  // its embedding is NaN, and it is never predicted

  explicit TinyModel(Device& device, float weight_error = 0, const Kinds& kinds = {},
                     const LoadWeight& load_weight = {});

  const ModelInfo& info() const override { return info_; }
  Tensor forward(const Batch& batch) const override;

 private:
  Tensor recur(const Tensor& x, const Batch::Layer& layer) const;

  static constexpr PagedCache kLayer{kWidth / 2, kWidth / 2, 2};

  ModelInfo info_{"tiny", kVocabulary, kPositions, true, {kLayer, kLayer}};
  std::vector<std::unique_ptr<Buffer>> weights_;
  std::unique_ptr<Buffer> output_bias_;
};

// The reference device with a chosen chunk size, counting its calls. If asynchronous, it is as late as a GPU may be:
// it does nothing until a download is awaited, and then only the work queued before that download.
class FakeDevice : public Device {
 public:
  FakeDevice(bool asynchronous, int prefill_chunk) : asynchronous_(asynchronous), prefill_chunk_(prefill_chunk) {}

  DeviceInfo info() const override;
  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override { return inner_->load_weight(matrix); }
  void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) override;
  std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) override;
  bool supports(const Step& step) const override { return !(declines && declines(step)) && inner_->supports(step); }
  std::unique_ptr<Executable> compile(const Program& program) override;
  double measure_bandwidth() override { return inner_->measure_bandwidth(); }

  int allocations = 0, compilations = 0, uploads = 0, runs = 0;
  int idle_waits = 0;  // waits that left the device with nothing to do
  size_t downloaded_bytes = 0;
  size_t allocated_bytes = 0;           // freed ones included
  size_t free_bytes = size_t{1} << 30;  // as `info` reports it
  std::function<void()> before_run;
  std::function<bool(const Step&)> declines;

 private:
  class Queued;

  bool asynchronous_;
  int prefill_chunk_;
  std::unique_ptr<Device> inner_ = open_device("reference");
  std::deque<std::function<void()>> queue_;
};

inline std::vector<int32_t> random_tokens(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % TinyModel::kPoisonedToken);
  return tokens;
}

}  // namespace wayra
