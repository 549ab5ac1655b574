#pragma once

// The kernels that carry out step::SelfAttention and op::Attention.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/linear.h"

namespace wayra::cuda {

inline constexpr int kMaxKeySize = 576;
inline constexpr int kMaxValueSize = 512;
inline constexpr int kMaxTurnedSize = kMaxKeySize - kMaxValueSize;  // after a latent part
inline constexpr int kMaxCommonHeadSize = 128;

// Either step with its addresses resolved.
struct AttentionArguments {
  struct Source {
    const float* values = nullptr;
    int64_t token_stride = 0, head_stride = 0;
    RowNorm norm;
    bool normed = false;  // even without a weight

    WAYRA_PORTABLE const float* head(int token, int index) const {
      return values + token * token_stride + index * head_stride;
    }
  };

  // Its rows are evenly spaced.
  struct Cache {
    std::byte* data = nullptr;
    Type type = Type::F16;
    int size = 0;
    int row_bytes = 0, used_bytes = 0;  // from a row to the next, and in it
    bool has_whole_words = false;       // it is quantized, and each pair of blocks begins at a multiple of four bytes
  };

  Source q, k, v;             // k and v have no values where nothing is appended
  Source latent_q, latent_k;  // with values if they come before q and k; v then has none
  Cache caches[2];            // keys, then values
  int heads = 0, cache_heads = 0, tokens = 0, sequence_count = 0;
  int group = 0;           // query heads for each cache head
  bool may_split = false;  // a sequence among blocks
  op::Attention op{};
  const float* sinks = nullptr;
  op::Rope rope{};
  const float* frequencies = nullptr;
  int pairs = 0;  // that RoPE turns
  const int32_t* slots = nullptr;
  Sequences<const int32_t*> sequences{};
  float* output = nullptr;
  PackedRows packed_output;  // written instead of `output` if it has data; see can_pack_heads

  WAYRA_PORTABLE int key_size() const { return caches[0].size; }
  WAYRA_PORTABLE int value_size() const { return caches[1].size; }
  WAYRA_PORTABLE bool appends() const { return k.values != nullptr; }
  WAYRA_PORTABLE bool is_latent() const { return latent_q.values != nullptr; }
  WAYRA_PORTABLE int appended_sides() const { return (appends() ? 1 : 0) + (v.values != nullptr ? 1 : 0); }

  bool encodes() const { return caches[0].type != Type::F16 || caches[1].type != Type::F16; }

  // The usual heads have kernel instances that spend no registers on the other cases.
  bool is_common() const {
    return key_size() <= kMaxCommonHeadSize && value_size() <= kMaxCommonHeadSize && op.soft_cap == 0 && !encodes() &&
           !is_latent();
  }

  int padded_size() const {
    const int size = is_latent() ? kMaxKeySize : std::max(key_size(), value_size());
    return size <= 64 && is_common() ? 64 : size <= 128 ? 128 : size <= 256 ? 256 : kMaxKeySize;
  }

  bool can_pack_heads() const {
    return is_common() && value_size() == padded_size() && heads * value_size() % kSliceColumns == 0;
  }
};

// Causal attention with a block for each token, which suits generated ones. It appends only if each sequence has one
// token; otherwise prepare_heads must have.
inline bool suits_decode_kernel(const op::Attention& op, int64_t tokens) { return op.causal && tokens <= kMaxGridRows; }
size_t decode_mailbox_bytes(const Gpu& gpu, const AttentionArguments& attention);
Launch decode_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes);

// Any batch, in two kernels: the first appends to the cache and leaves the queries in the workspace.
bool fits_prefill(const Gpu& gpu, const AttentionArguments& attention);
size_t prefill_workspace_bytes(const AttentionArguments& attention);
Launch prepare_heads(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace);
Launch prefill_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace);

}  // namespace wayra::cuda
