#pragma once

#include "graph/graph.h"

namespace wayra {

// Both throw an Error for a tensor that no graph made.
Graph& graph_of(const Tensor& x);
bool is_weight(const Tensor& x);

bool has_empty_input(const Graph::Node& node);

// Throws an Error that names the op, its operands and the rule of wayra/ops.h that they break.
void check_operands(const Graph& graph, const Graph::Node& node);

}  // namespace wayra
