#include "engine/step_input.h"

#include <algorithm>
#include <cstring>

#include "engine/sampler.h"

namespace wayra {
namespace {

constexpr size_t kAlignmentWords = 4;  // kernels may read 16 bytes at a time

// For the rows of a sampled step whose logits go to the host instead.
constexpr SampleSettings kUnusedSettings{.top_k = 1, .top_p = 1, .temperature = 1};

}  // namespace

Batch InputLayout::batch(Graph& graph, Buffer& inputs, const StepShape& shape, size_t layers) const {
  const auto words = [&](size_t first, int64_t count) {
    return graph.external(inputs, Type::I32, count, first * sizeof(int32_t));
  };
  const Batch::Layer layer{.slots = words(slots, shape.tokens),
                           .sequences = {.positions = words(positions, shape.tokens),
                                         .row_starts = words(row_starts, shape.sequences + 1),
                                         .page_starts = words(page_starts, shape.sequences),
                                         .pages = words(pages, static_cast<int64_t>(end - pages))}};
  return {.tokens = words(tokens, shape.tokens),
          .positions = layer.sequences.positions,
          .layers = std::vector(layers, layer)};
}

InputPacker::InputPacker(int max_outputs, int context)
    : max_outputs_(static_cast<size_t>(max_outputs)), sequence_pages_(static_cast<size_t>(pages_for(context))) {}

InputLayout InputPacker::layout(const StepShape& shape) const {
  size_t end = max_outputs_;
  const auto place = [&](size_t words) {
    const size_t start = round_up(end, kAlignmentWords);
    end = start + words;
    return start;
  };
  const auto tokens = static_cast<size_t>(shape.tokens);
  const auto sequences = static_cast<size_t>(shape.sequences);
  const auto outputs = static_cast<size_t>(shape.outputs);
  return {.tokens = place(tokens),
          .sources = place(tokens),
          .slots = place(tokens),
          .positions = place(tokens),
          .row_starts = place(sequences + 1),
          .page_starts = place(sequences),
          .output_rows = place(outputs),
          .bias_rows = place(outputs),
          .mask_rows = place(shape.masked ? outputs : 0),
          .settings = place(outputs * kSampleSettingsWords),
          .pages = place(sequences * sequence_pages_),
          .end = end};
}

std::span<const std::byte> InputPacker::pack(const StepInput& input, const StepShape& shape) {
  const InputLayout at = layout(shape);
  if (words_.size() < at.end) words_.resize(at.end);
  int row = 0;
  int pages = 0;
  size_t output = 0;
  for (size_t index = 0; index < input.sequences.size(); ++index) {
    const SequenceInput& sequence = input.sequences[index];
    words_[at.row_starts + index] = row;
    words_[at.page_starts + index] = pages;
    std::ranges::copy(sequence.tokens, &words_[at.tokens + row]);
    std::ranges::copy(sequence.pages.first(pages_for(sequence.end())), &words_[at.pages + pages]);
    pages += pages_for(sequence.end());
    for (int position = sequence.position; position < sequence.end(); ++position, ++row) {
      words_[at.sources + row] = sequence.previous_output.value_or(static_cast<int>(at.tokens) + row);
      words_[at.positions + row] = position;
      words_[at.slots + row] = sequence.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
    }
    SampleSettings settings = sequence.sampling.value_or(kUnusedSettings);
    for (int back = sequence.outputs; back > 0; --back, ++output) {
      words_[at.output_rows + output] = row - back;
      words_[at.bias_rows + output] = sequence.bias.value_or(-1);  // a row outside the table reads as zeros
      if (shape.masked) words_[at.mask_rows + output] = back == sequence.outputs ? sequence.mask.value_or(-1) : -1;
      settings.uniform = uniform_draw(sequence.seed, sequence.end() - back + 1);
      std::memcpy(&words_[at.settings + output * kSampleSettingsWords], &settings, sizeof settings);
    }
  }
  words_[at.row_starts + input.sequences.size()] = row;
  return std::as_bytes(std::span(words_).subspan(at.tokens, at.pages + pages - at.tokens));
}

}  // namespace wayra
