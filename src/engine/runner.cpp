#include "engine/runner.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "plan/plan.h"

namespace wayra {
namespace {

// For prompts and drafts, besides one for every count of decoding sequences.
constexpr size_t kSpareExecutables = 95;

RunnerOptions completed(RunnerOptions options, const ModelInfo& model) {
  model.require_decoder();
  require(options.context > 0 && options.context <= kMaxCacheTokens, "the context must hold 1 to {} tokens, not {}",
          kMaxCacheTokens, options.context);
  require(!model.learned_positions || options.context <= model.trained_context,
          "this model has positions for {} tokens, so it cannot run a context of {}", model.trained_context,
          options.context);
  require(options.max_sequences > 0, "a step must have room for a sequence");
  if (options.pages == 0) options.pages = pages_for(options.context);
  require(options.pages >= pages_for(options.context) && options.pages <= pages_for(kMaxCacheTokens),
          "the KV cache must have {} to {} pages, not {}", pages_for(options.context), pages_for(kMaxCacheTokens),
          options.pages);
  options.max_outputs = std::max(options.max_outputs, options.max_sequences);
  return options;
}

}  // namespace

int RunnerOptions::max_tokens(int prefill_chunk) const {
  const int64_t cache_tokens = int64_t{context} * max_sequences;
  return std::max(static_cast<int>(std::min<int64_t>(prefill_chunk, cache_tokens)), max_sequences);
}

std::byte* StepResult::Download::data() {
  if (queued.valid()) bytes = queued.get();
  return bytes.data();
}

void StepResult::wait() {
  tokens_.data();
  for (Download& download : logits_) download.data();
}

int32_t StepResult::token(int output) {
  require(output >= 0 && output < tokens_.end, "output {} was not sampled on the device", output);
  return load_unaligned<int32_t>(tokens_.data() + static_cast<size_t>(output) * sizeof(int32_t));
}

std::span<float> StepResult::logits(int output) {
  Download* download = find_logits(output);
  require(download != nullptr, "the logits of output {} were not asked for", output);
  return {reinterpret_cast<float*>(download->data()) + (output - download->first) * vocabulary_, vocabulary_};
}

StepResult::Download* StepResult::find_logits(int output) {
  const auto found =
      std::ranges::find_if(logits_, [&](const Download& run) { return run.first <= output && output < run.end; });
  return found == logits_.end() ? nullptr : &*found;
}

Runner::Runner(const Model& model, Device& device, const RunnerOptions& options)
    : model_(model),
      device_(device),
      options_(completed(options, model.info())),
      max_tokens_(options_.max_tokens(device.info().prefill_chunk)),
      packer_(options_.max_outputs, options_.context, {options_.window_pages > 0, is_recurrent(model.info())}),
      caches_(model, device, options_.cache_sizes()) {
  const int sequences = options_.max_sequences;
  const StepShape prefill = largest(Phase::prefill);
  const StepShape decode = largest(Phase::decode);
  const auto masked = [](StepShape shape) {
    shape.masked = true;
    return shape;
  };
  const auto allocate = [&](size_t bytes) { return allocate_beside({WeightRole::Kind::output}, model, device, bytes); };
  inputs_ = allocate(packer_.layout(masked(prefill)).end * sizeof(int32_t));
  logits_ = allocate(byte_size(Type::F32, {model.info().vocabulary, prefill.outputs}));
  biases_ = allocate(byte_size(Type::F32, {model.info().vocabulary, sequences}));
  masks_ = allocate(mask_words(model.info().vocabulary) * sequences * sizeof(uint32_t));
  Graph sampling;
  build_masked_sampling(sampling, masked(decode));
  scratch_ = allocate(
      std::max({scratch_bytes(prefill), scratch_bytes(decode), Plan(sampling, device, Phase::decode).scratch_bytes()}));
}

Runner::~Runner() {
  try {
    wait_for_device();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more
  }
}

void Runner::prepare() {
  for (const Phase phase : {Phase::prefill, Phase::decode}) compiled(largest(phase));
}

StepResult Runner::run(const StepInput& input) {
  const StepShape shape = check(input);
  const Compiled& step = compiled(shape);
  device_.upload(*inputs_, packer_.layout(shape).tokens * sizeof(int32_t), packer_.pack(input, shape));
  if (profile_ != nullptr) {
    add_to_profile(*profile_, step.program, input, step.executable->profile());
  } else {
    step.executable->run();
  }
  for (const Traffic& traffic : step.traffic) bytes_read_ += traffic.weights_and_cache(input);
  return download(input, shape);
}

void Runner::apply_masks(StepResult& result, std::span<const uint32_t> masks) {
  if (!std::exchange(result.awaits_masks_, false)) return;
  const Compiled& step = compiled_.front();
  require(step.shape.masked && masks.size_bytes() <= masks_->bytes(), "{} words of masks do not fit the last step",
          masks.size());
  upload_masks(masks);
  step.masked_sampling->run();
  download_tokens(result, step.shape.outputs);
}

// One upload, from the first word that has changed to the last. Within a string, none has.
void Runner::upload_masks(std::span<const uint32_t> masks) {
  if (uploaded_masks_.size() < masks.size()) uploaded_masks_.resize(masks.size());
  const auto held = std::span(uploaded_masks_).first(masks.size());
  const auto first = std::mismatch(masks.begin(), masks.end(), held.begin()).first - masks.begin();
  if (first == std::ssize(masks)) return;
  const auto end = masks.rend() - std::mismatch(masks.rbegin(), masks.rend(), held.rbegin()).first;
  const auto changed = masks.subspan(first, end - first);
  device_.upload(*masks_, first * sizeof(uint32_t), std::as_bytes(changed));
  std::ranges::copy(changed, held.begin() + first);
}

std::span<float> Runner::logits(StepResult& result, int output) {
  if (result.find_logits(output) == nullptr) download_logits(result, output, output + 1);
  return result.logits(output);
}

void Runner::set_bias(int row, std::span<const float> bias) {
  require(row >= 0 && row < options_.max_sequences && std::ssize(bias) == model_.info().vocabulary,
          "row {} of {} logit biases does not fit the runner", row, bias.size());
  device_.upload(*biases_, static_cast<size_t>(row) * bias.size_bytes(), std::as_bytes(bias));
}

StepShape Runner::largest(Phase phase) const {
  const int sequences = options_.max_sequences;
  const bool decodes = phase == Phase::decode;
  const int rows = decodes ? std::min(sequences + kReplayRows, max_tokens_) : max_tokens_;
  return {phase, rows, sequences, std::min(options_.max_outputs, rows), decodes, decodes};
}

StepShape Runner::check(const StepInput& input) const {
  StepShape shape{.phase = input.phase, .sequences = static_cast<int>(input.sequences.size())};
  for (const SequenceInput& sequence : input.sequences) {
    require(sequence.position >= 0 && sequence.length() > 0 && sequence.end() <= options_.context &&
                pages_for(sequence.end()) <= std::ssize(sequence.pages),
            "positions {} up to {} do not fit {} pages in a context of {}", sequence.position, sequence.end(),
            sequence.pages.size(), options_.context);
    require(options_.window_pages == 0 || pages_for(sequence.end()) <= std::ssize(sequence.window_pages),
            "positions up to {} do not fit {} window pages", sequence.end(), sequence.window_pages.size());
    require(sequence.outputs >= 0 && sequence.outputs <= sequence.length(), "{} tokens cannot give {} outputs",
            sequence.length(), sequence.outputs);
    require(input.phase == Phase::decode || !sequence.previous_output, "only a decode step takes a previous output");
    shape.tokens += sequence.length();
    shape.outputs += sequence.outputs;
    shape.sampled |= sequence.outputs > 0 && sequence.sampling;
    shape.biased |= sequence.outputs > 0 && sequence.sampling && sequence.bias;
    shape.masked |= sequence.outputs > 0 && sequence.sampling && sequence.mask;
  }
  require(shape.sequences > 0 && shape.sequences <= options_.max_sequences && shape.tokens <= max_tokens_ &&
              shape.outputs <= options_.max_outputs,
          "a step of {} sequences, {} tokens and {} outputs does not fit limits of {}, {} and {}", shape.sequences,
          shape.tokens, shape.outputs, options_.max_sequences, max_tokens_, options_.max_outputs);
  return shape;
}

Tensor Runner::input_words(Graph& graph, size_t first, const Shape& extents) const {
  return graph.external(*inputs_, Type::I32, extents, first * sizeof(int32_t));
}

void Runner::build(Graph& graph, const StepShape& shape) const {
  const InputLayout at = packer_.layout(shape);
  const InputTensors inputs = packer_.tensors(graph, *inputs_, shape);
  Batch batch{.tokens = inputs.tokens,
              .positions = inputs.full.sequences.positions,
              .layers = caches_.layers(graph, inputs.full, inputs.windowed),
              .context = options_.context};
  if (shape.phase == Phase::decode) {
    const Tensor ids = input_words(graph, 0, {1, static_cast<int64_t>(at.tokens) + shape.tokens});
    batch.tokens = reshape(get_rows(ids, input_words(graph, at.sources, shape.tokens)), shape.tokens);
  }
  if (shape.outputs > 0 && shape.outputs < shape.tokens)
    batch.output_rows = input_words(graph, at.output_rows, shape.outputs);

  const Tensor logits = model_.forward(batch);
  if (shape.outputs == 0) return;  // the planner keeps only what fills the caches
  graph.output(logits, *logits_);
  if (shape.sampled && !shape.masked) build_sampling(graph, logits, shape);
}

void Runner::build_sampling(Graph& graph, Tensor logits, const StepShape& shape) const {
  const InputLayout at = packer_.layout(shape);
  const int64_t vocabulary = model_.info().vocabulary;
  if (shape.biased) {
    const Tensor biases = graph.external(*biases_, Type::F32, {vocabulary, options_.max_sequences});
    logits = logits + get_rows(biases, input_words(graph, at.bias_rows, shape.outputs));
  }
  if (shape.masked) {
    const Shape extents{static_cast<int64_t>(mask_words(vocabulary)), options_.max_sequences};
    logits = mask(logits, graph.external(*masks_, Type::I32, extents), input_words(graph, at.mask_rows, shape.outputs));
  }
  graph.output(sample(logits, input_words(graph, at.settings, {kSampleSettingsWords, shape.outputs})), *inputs_);
}

void Runner::build_masked_sampling(Graph& graph, const StepShape& shape) const {
  build_sampling(graph, graph.external(*logits_, Type::F32, {model_.info().vocabulary, shape.outputs}), shape);
}

size_t Runner::scratch_bytes(const StepShape& shape) const {
  Graph graph;
  build(graph, shape);
  return Plan(graph, device_, shape.phase).scratch_bytes();
}

Runner::Compiled& Runner::compiled(const StepShape& shape) {
  if (const auto found = std::ranges::find(compiled_, shape, &Compiled::shape); found != compiled_.end()) {
    compiled_.splice(compiled_.begin(), compiled_, found);
    return compiled_.front();
  }
  Graph graph;
  build(graph, shape);
  const Plan plan(graph, device_, shape.phase);
  Graph sampling_graph;
  std::optional<Plan> sampling;
  if (shape.masked) {
    build_masked_sampling(sampling_graph, shape);
    sampling.emplace(sampling_graph, device_, shape.phase);
  }
  const size_t needed = std::max(plan.scratch_bytes(), sampling ? sampling->scratch_bytes() : 0);
  if (needed > scratch_->bytes()) {
    // Rare: a smaller step can need more than the largest, if the device declines to fuse it.
    wait_for_device();
    compiled_.clear();
    scratch_ = allocate_beside({WeightRole::Kind::output}, model_, device_, needed);
  }
  if (compiled_.size() == kSpareExecutables + options_.max_sequences) {
    wait_for_device();
    compiled_.pop_back();
  }
  Compiled step{.shape = shape, .program = plan.bind(*scratch_)};
  step.executable = device_.compile(step.program);
  step.traffic = program_traffic(step.program);
  if (sampling) step.masked_sampling = device_.compile(sampling->bind(*scratch_));
  return compiled_.emplace_front(std::move(step));
}

StepResult Runner::download(const StepInput& input, const StepShape& shape) {
  StepResult result;
  result.vocabulary_ = static_cast<size_t>(model_.info().vocabulary);
  result.awaits_masks_ = shape.masked;
  if ((shape.sampled && !shape.masked) || shape.outputs == 0) download_tokens(result, shape.outputs);
  int first = 0;  // of the latest run of outputs whose logits the host needs
  int end = 0;
  for (const SequenceInput& sequence : input.sequences) {
    if (sequence.outputs > 0 && sequence.sampling && !sequence.wants_logits) {
      download_logits(result, first, end);
      first = end + sequence.outputs;
    }
    end += sequence.outputs;
  }
  download_logits(result, first, end);
  return result;
}

// A step with no outputs reads one word, to have something to wait for.
void Runner::download_tokens(StepResult& result, int outputs) {
  result.tokens_.queued = device_.download(*inputs_, 0, std::max(outputs, 1) * sizeof(int32_t));
  result.tokens_.end = outputs;
}

void Runner::download_logits(StepResult& result, int first, int end) {
  if (first == end) return;
  const size_t row_bytes = result.vocabulary_ * sizeof(float);
  result.logits_.push_back({device_.download(*logits_, first * row_bytes, (end - first) * row_bytes), {}, first, end});
}

void Runner::wait_for_device() { device_.download(*inputs_, 0, sizeof(int32_t)).get(); }

}  // namespace wayra
