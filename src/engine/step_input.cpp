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

InputPacker::InputPacker(int max_outputs, int context, const ExtraInputs& extra)
    : extra_(extra),
      max_outputs_(static_cast<size_t>(max_outputs)),
      sequence_pages_(static_cast<size_t>(pages_for(context)) * (extra.windows ? 2 : 1)) {}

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
          .window_slots = place(extra_.windows ? tokens : 0),
          .window_page_starts = place(extra_.windows ? sequences : 0),
          .loads = place(extra_.states ? sequences : 0),
          .saves = place(extra_.states ? tokens : 0),
          .pages = place(sequences * sequence_pages_),
          .end = end};
}

InputTensors InputPacker::tensors(Graph& graph, Buffer& inputs, const StepShape& shape) const {
  const InputLayout at = layout(shape);
  const auto words = [&](size_t first, int64_t count) {
    return graph.external(inputs, Type::I32, count, first * sizeof(int32_t));
  };
  InputTensors result{.tokens = words(at.tokens, shape.tokens)};
  Batch::Layer& full = result.full;
  full.slots = words(at.slots, shape.tokens);
  full.sequences = {.positions = words(at.positions, shape.tokens),
                    .row_starts = words(at.row_starts, shape.sequences + 1),
                    .page_starts = words(at.page_starts, shape.sequences),
                    .pages = words(at.pages, static_cast<int64_t>(at.end - at.pages))};
  if (extra_.states) {
    full.recurrence = {full.sequences.row_starts, words(at.loads, shape.sequences), words(at.saves, shape.tokens)};
  }
  if (extra_.windows) {
    result.windowed = full;
    result.windowed.slots = words(at.window_slots, shape.tokens);
    result.windowed.sequences.page_starts = words(at.window_page_starts, shape.sequences);
  }
  return result;
}

std::span<const std::byte> InputPacker::pack(const StepInput& input, const StepShape& shape) {
  const InputLayout at = layout(shape);
  if (words_.size() < at.end) words_.resize(at.end);
  int row = 0;
  size_t output = 0;
  for (size_t index = 0; index < input.sequences.size(); ++index) {
    const SequenceInput& sequence = input.sequences[index];
    words_[at.row_starts + index] = row;
    std::ranges::copy(sequence.tokens, &words_[at.tokens + row]);
    for (int position = sequence.position; position < sequence.end(); ++position, ++row) {
      words_[at.sources + row] = sequence.previous_output.value_or(static_cast<int>(at.tokens) + row);
      words_[at.positions + row] = position;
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
  int pages = pack_pages(input, false, at, 0);
  if (extra_.windows) pages = pack_pages(input, true, at, pages);
  if (extra_.states) pack_states(input, at);
  return std::as_bytes(std::span(words_).subspan(at.tokens, at.pages + pages - at.tokens));
}

// Writes the lists from word `first` of the pages on, and returns where they end.
int InputPacker::pack_pages(const StepInput& input, bool windowed, const InputLayout& at, int first) {
  size_t slot = windowed ? at.window_slots : at.slots;
  size_t start = windowed ? at.window_page_starts : at.page_starts;
  for (const SequenceInput& sequence : input.sequences) {
    const auto pages = (windowed ? sequence.window_pages : sequence.pages).first(pages_for(sequence.end()));
    words_[start++] = first;
    std::ranges::copy(pages, &words_[at.pages + first]);
    first += static_cast<int>(pages.size());
    for (int position = sequence.position; position < sequence.end(); ++position) {
      words_[slot++] = pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
    }
  }
  return first;
}

void InputPacker::pack_states(const StepInput& input, const InputLayout& at) {
  int32_t* load = &words_[at.loads];
  int32_t* save = &words_[at.saves];
  for (const SequenceInput& sequence : input.sequences) {
    *load++ = sequence.position > 0 ? sequence.state : -1;
    save = std::fill_n(save, sequence.length() - 1 - std::ssize(sequence.draft_states), -1);
    *save++ = sequence.next_state;
    save = std::ranges::copy(sequence.draft_states, save).out;
  }
}

}  // namespace wayra
