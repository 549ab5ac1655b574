#pragma once

// The kernels that carry out step::SelfAttention over an F16 cache.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/linear.h"

namespace wayra::cuda {

inline constexpr int kMaxHeadSize = 128;

// A step::SelfAttention with its addresses resolved.
struct AttentionArguments {
  struct Source {
    const float* values = nullptr;
    int64_t token_stride = 0;
    RowNorm norm;
  };

  Source q, k, v;
  int head_size = 0, heads = 0, cache_heads = 0, tokens = 0, sequence_count = 0;
  int group = 0;  // query heads for each cache head
  op::Attention op{};
  op::Rope rope{};
  const float* frequencies = nullptr;
  int pairs = 0;  // that RoPE turns
  uint16_t* key_cache = nullptr;
  uint16_t* value_cache = nullptr;
  const int32_t* slots = nullptr;
  Sequences<const int32_t*> sequences{};
  float* output = nullptr;
  PackedRows packed_output;  // written instead of `output` if it has data; see can_pack_heads

  int padded_head_size() const { return head_size <= 64 ? 64 : kMaxHeadSize; }
  bool can_pack_heads() const { return head_size == padded_head_size() && heads * head_size % kSliceColumns == 0; }
};

// Generated tokens, in one kernel. Where a sequence has more than one, prepare_heads must have appended them.
size_t decode_mailbox_bytes(const Gpu& gpu, const AttentionArguments& attention);
Launch decode_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes);

// Any batch, in two kernels: the first appends to the cache and leaves the queries in the workspace.
size_t prefill_workspace_bytes(const AttentionArguments& attention);
Launch prepare_heads(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace);
Launch prefill_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace);

}  // namespace wayra::cuda
