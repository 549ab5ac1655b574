#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "wayra/buffer.h"
#include "wayra/layout.h"
#include "wayra/ops.h"

namespace wayra {

// A tensor with its place in device memory.
struct Operand : Layout {
  Buffer* buffer = nullptr;  // null for a temporary while the planner asks what a device supports
  size_t offset = 0;         // in bytes
  int value = -1;            // equal for views of the same graph value
  // Only later steps of this program read a temporary, so a back end may hand it to them in a form of its own.
  bool temporary = false;

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(buffer->address() + offset);
  }
};

// No operand of a step is empty. Its outputs never overlap its inputs, and no two elements of one share a place.
// A fused step means exactly the plain ops it was made from; they run in
// its place on a device that declines it. A back end may decline all that is marked as extra: see has_extras.
namespace step {

struct Plain {
  Op op;
  std::vector<Operand> inputs;
  Operand output;
};

// norm(x) * weight + bias, where both are dense F32 vectors.
struct ScaledNorm {
  op::Norm op;
  Operand weight;
  std::optional<Operand> bias;
};

// y[i] = projections[i].weight * norm(input) + bias, for one to three weights of any formats. Then one of:
//   neither an activation nor a residual: outputs[i] = y[i]
//   an activation and one projection:     outputs[0] = activation(y[0])
//   an activation and two of one shape:   outputs[0] = activation(y[0]) * y[1]
//   a residual and one projection:        outputs[0] = y[0] + residual
// The input, biases, residual and outputs are dense F32; weights are buffers from Device::load_weight.
// The activation, here and in Experts, is silu, gelu, gelu_erf or tanh.
struct Linear {
  struct Projection {
    Operand weight;
    std::optional<Operand> bias;
  };

  Operand input;  // [k, rows]
  std::optional<ScaledNorm> norm;
  std::vector<Projection> projections;
  std::optional<op::Unary::Kind> activation;
  std::optional<Operand> residual;
  std::vector<Operand> outputs;
};

// A mixture of gated experts, on x = norm(input):
//   output = residual + the sum over a token's experts of weight * down(activation(gate(x)) * up(x))
// Weights are stacks [k, n, experts] from Device::load_weight, with biases [n, experts]. All else is dense.
struct Experts {
  // The `used` largest of a product's outputs choose the experts, and their softmax weighs them.
  struct Router {
    Linear::Projection logits;
    int used;

    // Extra:
    std::optional<ScaledNorm> norm;  // of the input, in place of the step's
    bool among_all = false;          // the softmax is over all experts, so the weights sum to less than 1
    float factor = 1;                // on every weight
    std::optional<Operand> factors;  // on each expert's weight
  };
  struct Choice {
    Operand ids, weights;  // I32 and F32 [used, tokens]
  };

  Operand input;  // [k, tokens]
  std::optional<ScaledNorm> norm;
  std::variant<Router, Choice> routing;
  Linear::Projection gate, up, down;
  std::optional<op::Unary::Kind> activation;  // without one, Binary's clamped_swiglu joins gate and up
  std::optional<Operand> residual;
  Operand output;
};

// A gated delta net between its projections:
//   q, k, v = the parts, in that order, of silu(short convolution of `mixed`)
//   log_decay = decay_rate * softplus(decay + decay_bias)
//   output = norm(delta rule of q, k, v, log_decay and sigmoid(beta)) * silu(gate)
// All is F32, and dense but for the token strides of mixed, decay, beta and gate.
struct DeltaNet {
  op::DeltaRule op;
  Operand mixed, taps;
  Operand decay, beta;             // [heads, tokens]
  Operand decay_bias, decay_rate;  // [heads]
  ScaledNorm norm;                 // of each head
  Operand gate;                    // the output's shape
  Recurrence<Operand> recurrence;
  Operand convolution_states, states;
  Operand output;  // [value size, heads, tokens]
};

// A scaled norm that no other step could take in, plus a residual if there is one. All is dense F32.
struct Normalize {
  ScaledNorm norm;
  Operand input, output;
  std::optional<Operand> residual;
};

// Extra: cheap ops, each on the result of the one before. All is F32 [width, rows] with dense rows, but an operand may
// have one row or one column for all.
struct RowChain {
  static constexpr int kMaxLinks = 8;
  static constexpr int kMaxOperands = 4;

  struct Link {
    Op op;  // an uncentred Norm, a Unary scale, silu, gelu, gelu_erf or sigmoid, or a Binary add or mul
    std::optional<Operand> operand;  // of a Binary
    bool sigmoid = false;            // of the operand, first
  };

  Operand input, output;
  std::vector<Link> links;
};

// Norms each head of q and k, turns both by RoPE, appends k and v to the caches, then attends.
// Everything is dense, but the token stride of q, k and v, which may be slices of one wider tensor.
struct SelfAttention {
  struct Rotation {
    op::Rope op;
    Operand frequencies;
  };

  op::Attention op;
  Operand q, k, v;  // F32 [head size, heads, tokens]
  std::optional<ScaledNorm> q_norm, k_norm;
  std::optional<Rotation> rope;
  Operand key_cache, value_cache, slots;
  Sequences<Operand> sequences;
  Operand output;  // F32 [value size, heads, tokens]
  std::optional<Operand> sinks;

  // The parts of each head that come before q and k, unturned. k_norm is then of this k alone, which is also the
  // value: v is unset, and the value cache is the start of each row of the key cache. q's heads may lie apart.
  struct Latent {
    Operand q, k;
  };

  // Extra:
  bool appends = true;  // otherwise k, v and slots are unset, and the caches are only read
  std::optional<op::Norm> v_norm;
  std::optional<Latent> latent;
};

}  // namespace step

using Step = std::variant<step::Plain, step::Linear, step::SelfAttention, step::Normalize, step::Experts,
                          step::DeltaNet, step::RowChain>;

// Extras save only launches. The planner offers a step without them to a device that declines it with them.
bool has_extras(const Step& step);

// Every operand that a step reads, and every one that it writes. A cache or a state is among both.
std::vector<const Operand*> step_inputs(const Step& step);
std::vector<const Operand*> step_outputs(const Step& step);

// Each operand once, for changing where it lies.
std::vector<Operand*> step_operands(Step& step);

// Equal for steps that do the same work in different layers: "linear Q4_K+Q4_K 4096->14336 gated".
std::string step_label(const Step& step);

// A token's arithmetic may depend on its phase, but on nothing else in its batch.
enum class Phase : uint8_t {
  prefill,  // prompt tokens
  decode,   // generated tokens: one for each sequence, or several adjacent ones, with the bits they have one at a time
};

struct Program {
  Phase phase = Phase::prefill;
  std::vector<Step> steps;
};

}  // namespace wayra
