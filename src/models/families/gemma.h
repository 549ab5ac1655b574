#pragma once

#include "models/family.h"

// What the generations of Gemma share.
namespace wayra::gemma {

// Scaled embeddings, and logits under the file's cap, or `default_cap`.
layer::Decoder decoder(Parts& parts, const std::function<layer::Block(int block)>& make_block, double default_cap = 0);

// A norm before and after each sublayer, and GELU. The largest model, of `largest_blocks`, scales scores in its own
// way.
layer::Block block(Parts& parts, int index, const AttentionForm& form, int largest_blocks);

// Of the key, which may be 0 for no cap.
float soft_cap(Settings& settings, std::string_view key, double fallback);

// The sizes, the tensors' names, and the cap on the logits.
void convert(Checkpoint& checkpoint, Renames renames = {});

// What Gemma 2 and 3 add to that.
void convert_scores_and_norms(Checkpoint& checkpoint, int largest_blocks);

// One RoPE for the windowed layers, and another for the rest.
void convert_ropes(Checkpoint& checkpoint, int64_t full_head_size);

// All of a Gemma 4 checkpoint.
void convert_fourth(Checkpoint& checkpoint);

}  // namespace wayra::gemma
