#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/portable.h"
#include "device/program.h"
#include "graph/sampling.h"
#include "models/model.h"

namespace wayra {

inline int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

inline size_t mask_words(int64_t vocabulary) { return ceil_div<int64_t>(vocabulary, op::Mask::kBits); }

// The most rows in a decode step beyond one for each sequence. A pre-empted reply is computed again in them.
inline constexpr int kReplayRows = 63;

// One sequence's part of a step.
struct SequenceInput {
  std::span<const int32_t> tokens;
  // In a decode step, in place of `tokens`: the id that this output of the step before will hold.
  std::optional<int> previous_output;
  int position = 0;                        // of the first token
  std::span<const int32_t> pages;          // the sequence's, from position 0 to its last token at least
  int outputs = 0;                         // how many of the last tokens need logits
  std::optional<SampleSettings> sampling;  // draws its outputs on the device; else their logits come to the host
  std::optional<int> bias;                 // the row of Runner::set_bias that `sampling` adds to the logits
  std::optional<int> mask;    // the row of Runner::apply_masks that limits the `sampling` of its first output
  uint64_t seed = 0;          // with each output's position, gives the `uniform` of its `sampling`
  bool wants_logits = false;  // on the host, even though `sampling` draws from them

  std::span<const int32_t> window_pages;  // as `pages`, if the runner has any; those behind the window are not read
  int32_t state = 0;                      // the slot of its recurrent states; not read at position 0
  int32_t next_state = 0;                 // the slot that takes them after its last token but for drafts
  std::span<const int32_t> draft_states;  // one for each drafted token at the end of `tokens`

  int length() const { return previous_output ? 1 : static_cast<int>(tokens.size()); }
  int end() const { return position + length(); }
};

struct StepInput {
  Phase phase = Phase::prefill;
  std::vector<SequenceInput> sequences;
};

// Steps of one shape share an executable.
struct StepShape {
  Phase phase = Phase::prefill;
  int tokens = 0;
  int sequences = 0;
  int outputs = 0;
  bool sampled = false;
  bool biased = false;
  bool masked = false;  // sampling is a program of its own, which waits for the masks

  bool operator==(const StepShape&) const = default;
};

// Where each input of a step lies in the one input buffer, in I32 words. The buffer begins with the ids that the last
// step sampled. The uploaded ids follow, so the two form one table, in which `sources` looks up a decode step's tokens.
struct InputLayout {
  size_t tokens, sources, slots, positions, row_starts, page_starts, output_rows, bias_rows, mask_rows, settings;
  size_t window_slots, window_page_starts, loads, saves;  // take no room unless the model needs them
  size_t pages;                                           // last, since their number varies
  size_t end;
};

// Which inputs a model's layers need beyond those of the full pages.
struct ExtraInputs {
  bool windows = false;
  bool states = false;
};

// The inputs of a step that a model reads, as tensors over the input buffer.
struct InputTensors {
  Tensor tokens;
  Batch::Layer full, windowed;  // all but a layer's own caches and states
};

// Lays a step's inputs out for one upload.
class InputPacker {
 public:
  InputPacker(int max_outputs, int context, const ExtraInputs& extra = {});

  InputLayout layout(const StepShape& shape) const;
  InputTensors tensors(Graph& graph, Buffer& inputs, const StepShape& shape) const;

  // The bytes that belong at `layout(shape).tokens`. Valid until the next call.
  std::span<const std::byte> pack(const StepInput& input, const StepShape& shape);

 private:
  int pack_pages(const StepInput& input, bool windowed, const InputLayout& at, int first);
  void pack_states(const StepInput& input, const InputLayout& at);

  ExtraInputs extra_;
  size_t max_outputs_;
  size_t sequence_pages_;
  std::vector<int32_t> words_;
};

}  // namespace wayra
