#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

namespace wayra {

// Tokens in a page of the KV cache. One head's part of a page is one tile of the attention kernels.
inline constexpr int kPageTokens = 64;

// Each op lists its inputs in order. Tensors are F32 unless marked, may have any strides, and accumulate in f32.
namespace op {

// x -> x in the output's type and layout. Converts among F32, F16 and BF16; I32 copies only to I32.
struct Copy {};

// table [n, rows], ids I32 [count] -> [n, count]. The table is a weight, F32 or I32; the result is I32 only for the
// last. An id outside the table gives a row of zeros.
struct GetRows {};

// a, b -> a's shape. An extent of 1 in b is broadcast.
struct Binary {
  enum class Kind : uint8_t { add, mul } kind;
};

// x -> x's shape. `gelu` is the tanh form; `gelu_erf` is the exact x (1 + erf(x / sqrt 2)) / 2.
struct Unary {
  enum class Kind : uint8_t { silu, gelu, gelu_erf, tanh } kind;
};

// x -> each row over sqrt(mean square + epsilon), after taking away the row's mean if `centered`.
struct Norm {
  bool centered;
  float epsilon;
};

// weight [k, n], x [k, rows] -> [n, rows].
struct MatMul {};

// x [head size, heads, tokens], positions I32 [tokens], frequencies [pairs] -> x's shape. Pair i turns by the f32
// product position * frequencies[i] and is scaled by `magnitude`. Elements past 2 * pairs are copied.
struct Rope {
  enum class Pairing : uint8_t {
    adjacent,  // 2i with 2i + 1
    halves,    // i with i + pairs
  } pairing;
  float magnitude;
};

// x [head size, heads, tokens], slots I32 [tokens]. Its output is an existing cache, F16 or F32
// [head size, kPageTokens, heads, pages], where slot s is token s % kPageTokens of page s / kPageTokens.
// F16 saturates at its largest finite value; NaN stays NaN.
struct CacheAppend {};

// q [head size, heads, tokens], key cache, value cache, then the four tensors of `Sequences` -> q's shape.
// A token attends to the positions of its sequence up to its own; only to the last `window` of them if that is not 0.
// If not `causal`, it attends to all of them up to that of the sequence's last row, and `window` must be 0.
// Query head h reads cache head h / (heads / cache heads). Slots past a sequence's end may hold anything, NaN too.
struct Attention {
  float scale;
  int window;
  bool causal = true;
};

// logits [vocabulary, rows], masks I32 [words, mask rows], mask index I32 [rows] -> the logits, with -infinity for each
// token whose bit is clear: bit token % kBits of word token / kBits. An index outside the masks changes nothing.
struct Mask {
  static constexpr int kBits = 32;
};

// logits [vocabulary, rows], settings I32 [kSampleSettingsWords, rows] -> I32 [rows]. See graph/sampling.h.
struct Sample {};

}  // namespace op

using Op = std::variant<op::Copy, op::GetRows, op::Binary, op::Unary, op::Norm, op::MatMul, op::Rope, op::CacheAppend,
                        op::Attention, op::Mask, op::Sample>;

// ggml's name where it has the op: "RMS_NORM".
std::string_view op_name(const Op& op);

// The sequences of a ragged batch, as I32 tensors. A sequence's tokens are adjacent rows with rising, adjacent
// positions.
template <class T>
struct Sequences {
  T positions;    // [tokens]
  T row_starts;   // [sequences + 1]: sequence s has rows row_starts[s] up to row_starts[s + 1]
  T page_starts;  // [sequences]: where its list begins in `pages`
  T pages;        // position p of sequence s is in page pages[page_starts[s] + p / kPageTokens]
};

}  // namespace wayra
