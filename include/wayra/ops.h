#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

namespace wayra {

// Tokens in a page of the KV cache. One head's part of a page is one tile of the attention kernels.
inline constexpr int kPageTokens = 64;

// Each op lists its inputs in order; one in brackets may be left out. Tensors are F32 unless marked, and "float" is
// F32, F16 or BF16. Arithmetic is f32. A row is the elements along axis 0. Tensors may have any strides that are not
// negative, except that a quantized tensor's rows are dense and lie on whole blocks. They may be empty, but no device
// is given one that is: the graph drops such an op, or fills its output.
namespace op {

// x -> x in the output's type and layout, which may be another shape with as many elements: both are counted with
// axis 0 fastest. Converts among the cache types (is_cache_type), and between those that are floats and I32, which
// truncates and saturates, with 0 for NaN. Within one type it copies bits. Every op that writes a block of 32 does so
// as ggml does: with m its first value of the largest magnitude, Q8_0 has d = |m| / 127 and codes round(x * (1 / d)),
// and Q4_0 has d = m / -8 and codes min(15, floor(x * (1 / d) + 8.5)).
struct Copy {};

// No inputs -> float or I32, with first + step * i as element i of each row. For I32 all of these are
// whole numbers in its range.
struct Fill {
  double first;
  double step;
};

// x, float or I32 -> x over and over. Each extent of the output is a multiple of x's.
struct Repeat {};

// table [n, rows, a, b], ids I32 [count, a, b] -> [n, count, a, b]. The table is a weight, of a cache type or I32; the
// result is I32 only for the last. An id outside the table gives a row of zeros.
struct GetRows {};

// x [n, count, a, b], ids I32 [count, a, b]. Its output is an existing table [n, rows, a, b] of a cache type; or both
// are I32. An id outside the table writes nothing. Of equal ids, the last one's row is kept.
struct SetRows {};

// a, b, each any float -> a's shape and type. An extent of 1 in b is broadcast.
struct Binary {
  enum class Kind : uint8_t {
    add,
    mul,
    sub,
    div,
    clamped_swiglu,  // g * sigmoid(1.702 g) * (clamp(b, -7, 7) + 1), where g = min(a, 7)
  } kind;
};

// x, float -> x's shape and type.
struct Unary {
  enum class Kind : uint8_t {
    silu,
    gelu,      // the tanh form
    gelu_erf,  // x (1 + erf(x / sqrt 2)) / 2
    tanh,
    gelu_quick,  // x sigmoid(1.702 x)
    relu,
    leaky_relu,  // a x below 0
    elu,
    sigmoid,
    hardsigmoid,
    hardswish,
    softplus,
    exp,
    log,
    sin,
    cos,
    sqr,
    sqrt,
    abs,
    neg,
    sgn,
    step,
    scale,     // a x + b
    clamp,     // into [a, b]
    soft_cap,  // a tanh(x / a)
  } kind;
  float a = 0;
  float b = 0;
};

// x, float -> each row over sqrt(mean square + epsilon), after taking away the row's mean if `centered`; in x's type.
struct Norm {
  bool centered;
  float epsilon;
};

// x, float -> each row over max(its length, epsilon), in x's type.
struct L2Norm {
  float epsilon;
};

// x, float -> one element for each row: F32, or for argmax the I32 index that a falling Argsort puts first.
struct Reduce {
  enum class Kind : uint8_t { sum, mean, argmax } kind;
};

// x -> the running sums of each row.
struct CumSum {};

// x -> I32 [k, ...]: for each row, the indices of its first k elements in sorted order. Equal elements keep their
// order, the two zeros are equal, and NaN comes last in either direction.
struct Argsort {
  bool falling;
};

// x, [mask, float, broadcast like Binary's b] -> softmax(scale * x + mask) of each row, or zeros where all of that is
// -infinity.
struct Softmax {
  float scale;
};

// x [n, m, ...] -> x where `lowest` <= column - row <= `highest`, and 0 elsewhere.
struct Tri {
  int64_t lowest, highest;
};

// l [n, n, ...], b [k, n, ...] -> x [k, n, ...] with l x = b. Only the lower triangle of l and its diagonal are read.
struct SolveTri {};

// a [k, n, a2, a3], x [k, rows, x2, x3] -> [n, rows, x2, x3]. `a` is a weight, or of a cache type. x2 is a multiple of
// a2, and matrix i of x meets matrix i / (x2 / a2) of `a`; the same holds for the last axis.
struct MatMul {};

// experts [k, n, count], x [k, used or 1, tokens], ids I32 [used, tokens] -> [n, used, tokens]: the product with the
// expert of each id. `experts` is like MatMul's `a`. An id outside them gives a row of zeros.
struct ExpertMatMul {};

// x [head size, heads, tokens], positions I32 [tokens, axes], frequencies [pairs], [axis of each pair, I32 [pairs]]
// -> x's shape. Pair i turns by the f32 product position * frequencies[i] and is scaled by `magnitude`. Elements past
// 2 * pairs are copied. A pair with no axis, or one outside `positions`, takes axis 0.
struct Rope {
  enum class Pairing : uint8_t {
    adjacent,  // 2i with 2i + 1
    halves,    // i with i + pairs
  } pairing;
  float magnitude;
};

// x [head size, heads, tokens], slots I32 [tokens]. Its output is an existing cache of a cache type,
// [head size, kPageTokens, heads, pages], where slot s is token s % kPageTokens of page s / kPageTokens.
// F16 saturates at its largest finite value; NaN stays NaN.
struct CacheAppend {};

// q [head size, heads, tokens], key cache, value cache, the four tensors of `Sequences`, [sinks [heads]]
// -> [value size, heads, tokens]. The caches may differ in type and head size, and may be views of one tensor.
// A token attends to the positions of its sequence up to its own; only to the last `window` of them if that is not 0.
// If not `causal`, it attends to all of them up to that of the sequence's last row, and `window` must be 0.
// Query head h reads cache head h / (heads / cache heads). A sink is one more score, whose value is zero.
// Slots past a sequence's end, and pages that lie before the window of its first row, may hold anything, NaN too.
struct Attention {
  float scale;
  int window;
  bool causal = true;
  float soft_cap = 0;  // unless 0, a scaled score s becomes soft_cap * tanh(s / soft_cap)
};

// x [channels, tokens], taps [count, channels], the three tensors of `Recurrence`, states [channels, count - 1, slots]
// -> x's shape: each channel's last `count` values times its taps, oldest first. A state is the last count - 1 rows.
struct ShortConvolution {};

// q and k [key size, key heads, tokens], v [value size, heads, tokens], log_decay and beta [heads, tokens], the three
// tensors of `Recurrence`, states [value size, key size, heads, slots] -> v's shape. With q and k each over
// sqrt(its sum of squares + epsilon), a token does this to each head's state S, and gives S' q / sqrt(key size):
//   S *= exp(log_decay);  S += k (beta (v - S' k))'
struct DeltaRule {
  float epsilon;
  bool tiled;  // head h takes key head h % key heads, and not h / (heads / key heads)
};

// logits [vocabulary, rows], masks I32 [words, mask rows], mask index I32 [rows] -> the logits, with -infinity for each
// token whose bit is clear: bit token % kBits of word token / kBits. An index outside the masks changes nothing.
struct Mask {
  static constexpr int kBits = 32;
};

// logits [vocabulary, rows], settings I32 [kSampleSettingsWords, rows] -> I32 [rows]. See graph/sampling.h.
struct Sample {};

}  // namespace op

using Op =
    std::variant<op::Copy, op::Fill, op::Repeat, op::GetRows, op::SetRows, op::Binary, op::Unary, op::Norm, op::L2Norm,
                 op::Reduce, op::CumSum, op::Argsort, op::Softmax, op::Tri, op::SolveTri, op::MatMul, op::ExpertMatMul,
                 op::Rope, op::CacheAppend, op::Attention, op::ShortConvolution, op::DeltaRule, op::Mask, op::Sample>;

// Such an op also writes its last input, the states.
inline bool is_recurrent(const Op& op) {
  return std::holds_alternative<op::ShortConvolution>(op) || std::holds_alternative<op::DeltaRule>(op);
}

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

// Where the sequences of a ragged batch find and leave their recurrent states, as I32 tensors. A sequence may save into
// the slot that it loaded, but not into one that another loads. In Phase::prefill only its last row may save.
template <class T>
struct Recurrence {
  T row_starts;  // as in Sequences
  T loads;       // [sequences]: the slot that holds the state before its first row; -1 for a state of zeros
  T saves;       // [tokens]: the slot that takes the state after this row; -1 for none
};

}  // namespace wayra
