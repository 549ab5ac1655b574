#pragma once

#include <array>
#include <optional>
#include <vector>

#include "plan/patterns.h"

// A matcher for each fused step, and what they share. A matcher gives nothing unless `node` is the op that its step is
// built around.
namespace wayra::matching {

std::optional<Match> match_self_attention(const Dataflow& flow, const Node& node, bool extras);
std::optional<Match> match_delta_net(const Dataflow& flow, const Node& node);

// What a mixture of experts takes in where it can.
struct ExpertsReach {
  bool router, norm, residual;
};
inline constexpr std::array<ExpertsReach, 6> kExpertsReaches{{{true, true, true},
                                                              {true, false, true},
                                                              {true, false, false},
                                                              {false, true, true},
                                                              {false, false, true},
                                                              {false, false, false}}};
std::optional<Match> match_experts(const Dataflow& flow, const Node& node, ExpertsReach reach);

enum class Reach : uint8_t {
  shared,  // with the other products of the same input, and the norm that made it
  alone,
};
std::optional<Match> match_linear(const Dataflow& flow, const Node& node, Reach reach);

std::optional<Match> match_row_chain(const Dataflow& flow, const Node& node);
std::optional<Match> match_normalize(const Dataflow& flow, const Node& node, bool with_residual);

using Members = std::vector<const Node*>;
using Kind = op::Binary::Kind;

template <class T>
const T* op_of(const Node* node) {
  return node != nullptr ? std::get_if<T>(&node->op) : nullptr;
}

bool is_binary(const Node* node, Kind kind);
bool is_unary(const Node* node, op::Unary::Kind kind);

// The kind of a node that Linear and Experts can apply.
std::optional<op::Unary::Kind> activation_of(const Node* node);

bool is_dense_f32(const Tensor& x);
bool has_dense_heads(const Tensor& x);  // F32, and dense within each token
bool is_loaded_weight(const Dataflow& flow, const Tensor& x);

// A MatMul, not yet in a step, of a loaded matrix and dense rows.
bool is_weight_product(const Dataflow& flow, const Node* node);

// Whether `node` combines every row of its first input with one dense vector from outside the graph.
bool applies_vector(const Dataflow& flow, const Node* node, Kind kind);

// The input of a binary node that is not a view of `x`'s value, if neither is broadcast.
const Tensor* other_input(const Node* node, Kind kind, const Tensor& x);

// If `x` is a scaled norm that only `reader_count` nodes read, of an input that `fits`, moves `x` back to that input.
std::optional<step::ScaledNorm> absorb_norm(const Dataflow& flow, Tensor& x, size_t reader_count,
                                            bool (*fits)(const Tensor&), Members& members);

// If only its scale reads `norm`, sets `y` to their result, or to that of a shift that follows.
std::optional<step::ScaledNorm> absorb_norm_after(const Dataflow& flow, const Node& norm, Tensor& y, Members& members);

// If only a sum with another dense tensor reads `y`, moves `y` on to that sum, and gives the other tensor.
std::optional<Operand> absorb_residual(const Dataflow& flow, Tensor& y, Members& members);

}  // namespace wayra::matching
