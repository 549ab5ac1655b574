#include "engine/encoder_runner.h"

#include <algorithm>
#include <numeric>

namespace wayra {
namespace {

constexpr size_t kMaxExecutables = 128;

// Each input takes a page at least, so a step has room for inputs of this average length and no shorter.
constexpr int kShortInput = 8;

}  // namespace

EncoderRunner::EncoderRunner(const Model& model, Device& device, Pooling pooling, int context, Type cache_type)
    : model_(model),
      device_(device),
      pooling_(pooling),
      every_row_(pooling == Pooling::none || pooling == Pooling::mean),
      cache_type_(cache_type),
      width_(pooling == Pooling::rank ? 1 : static_cast<int>(model.info().require_encoder().width)),
      max_tokens_(std::max(context, device.info().prefill_chunk)),
      max_sequences_(ceil_div(device.info().prefill_chunk, kShortInput)),
      pages_(pages_for(max_tokens_) + max_sequences_),
      packer_(0, context) {
  std::iota(pages_.begin(), pages_.end(), 0);
  size_t cache_bytes = 0;
  for (const LayerMemory& layer : model.info().layers) {
    cache_bytes = std::max(cache_bytes, byte_size(cache_type, std::get<PagedCache>(layer).keys(std::ssize(pages_))));
  }
  const StepShape largest = shape_of(max_tokens_, max_sequences_);
  keys_ = device.allocate(cache_bytes);
  values_ = device.allocate(cache_bytes);
  inputs_ = device.allocate(packer_.layout(largest).end * sizeof(int32_t));
  token_types_ = device.allocate(byte_size(Type::I32, max_tokens_));
  rows_ = device.allocate(byte_size(Type::F32, {width_, every_row_ ? max_tokens_ : max_sequences_}));
  scratch_ = device.allocate(plan(largest).scratch_bytes());
}

EncoderRunner::~EncoderRunner() {
  try {
    forget_compiled();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more
  }
}

size_t EncoderRunner::fitting(std::span<const EncoderInput> inputs) const {
  size_t count = 0;
  int64_t tokens = 0;
  for (const EncoderInput& input : inputs.first(std::min<size_t>(inputs.size(), max_sequences_))) {
    tokens += std::ssize(input.tokens);
    if (tokens > max_tokens_) break;
    ++count;
  }
  return count;
}

std::future<std::vector<std::byte>> EncoderRunner::run(std::span<const EncoderInput> inputs) {
  StepInput step;
  std::vector<int32_t> types;
  std::span<const int32_t> free_pages = pages_;
  int result_rows = 0;
  for (const EncoderInput& input : inputs) {
    step.sequences.push_back({.tokens = input.tokens, .pages = free_pages, .outputs = 1});
    free_pages = free_pages.subspan(pages_for(step.sequences.back().length()));
    types.insert(types.end(), input.tokens.size() - input.second_text_tokens, 0);
    types.insert(types.end(), input.second_text_tokens, 1);
    result_rows += rows(input);
  }
  const StepShape shape = shape_of(static_cast<int>(types.size()), static_cast<int>(inputs.size()));
  const auto& [program, executable] = compiled(shape);
  device_.upload(*inputs_, packer_.layout(shape).tokens * sizeof(int32_t), packer_.pack(step, shape));
  device_.upload(*token_types_, 0, std::as_bytes(std::span(types)));
  if (profile_ == nullptr) {
    executable->run();
  } else {
    add_to_profile(*profile_, program, step, executable->profile());
  }
  for (const Traffic& traffic : program_traffic(program)) bytes_read_ += traffic.weights_and_cache(step);
  return device_.download(*rows_, 0, byte_size(Type::F32, {width_, result_rows}));
}

StepShape EncoderRunner::shape_of(int tokens, int sequences) const {
  return {.tokens = tokens, .sequences = sequences, .outputs = sequences};
}

Plan EncoderRunner::plan(const StepShape& shape) const {
  Graph graph;
  const InputLayout at = packer_.layout(shape);
  const InputTensors inputs = packer_.tensors(graph, *inputs_, shape);
  Batch batch{.tokens = inputs.tokens,
              .positions = inputs.full.sequences.positions,
              .layers = std::vector(model_.info().layers.size(), inputs.full)};
  batch.token_types = graph.external(*token_types_, Type::I32, shape.tokens);
  batch.classify = pooling_ == Pooling::rank;
  if (pooling_ == Pooling::last) {
    batch.output_rows = graph.external(*inputs_, Type::I32, shape.outputs, at.output_rows * sizeof(int32_t));
  } else if (!every_row_) {
    batch.output_rows = slice(inputs.full.sequences.row_starts, 0, 0, shape.sequences);
  }
  for (size_t layer = 0; layer < batch.layers.size(); ++layer) {
    const Shape cache = std::get<PagedCache>(model_.info().layers[layer]).keys(std::ssize(pages_));
    batch.layers[layer].keys = graph.external(*keys_, cache_type_, cache);
    batch.layers[layer].values = graph.external(*values_, cache_type_, cache);
  }
  graph.output(model_.forward(batch), *rows_);
  return {graph, device_, Phase::prefill};
}

const EncoderRunner::Compiled& EncoderRunner::compiled(const StepShape& shape) {
  const std::pair key{shape.tokens, shape.sequences};
  if (const auto found = compiled_.find(key); found != compiled_.end()) return found->second;
  const Plan planned = plan(shape);
  // A smaller step can need more than the largest, if the device declines to fuse it.
  const bool outgrown = planned.scratch_bytes() > scratch_->bytes();
  if (outgrown || compiled_.size() == kMaxExecutables) forget_compiled();
  if (outgrown) scratch_ = device_.allocate(planned.scratch_bytes());
  Compiled step{planned.bind(*scratch_)};
  step.executable = device_.compile(step.program);
  return compiled_[key] = std::move(step);
}

void EncoderRunner::forget_compiled() {
  device_.download(*rows_, 0, sizeof(float)).get();  // a queued step may still be using one
  compiled_.clear();
}

}  // namespace wayra
