#pragma once

#include "graph/graph.h"

namespace wayra {

// Throws an Error that names the op, its operands and the rule of graph/ops.h that they break.
void check_operands(const Graph& graph, const Graph::Node& node);

}  // namespace wayra
