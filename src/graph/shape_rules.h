#pragma once

#include "wayra/graph.h"

namespace wayra {

// Far above any memory, and far enough below 2^63 that sizes in bytes and their sums cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Both throw an Error. The second is for a tensor that is not a loaded weight.
void check_extents(const Shape& shape);
void check_storable(Type type, const Shape& shape);

// Both throw an Error for a tensor that no graph made.
Graph& graph_of(const Tensor& x);
bool is_weight(const Tensor& x);

bool has_empty_input(const Graph::Node& node);

// Throws an Error that names the op, its operands and the rule of wayra/ops.h that they break.
void check_operands(const Graph& graph, const Graph::Node& node);

}  // namespace wayra
