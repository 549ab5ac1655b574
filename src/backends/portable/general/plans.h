#pragma once

#include <vector>

#include "backends/portable/general/walks.h"

// The launches of each op, with its operands in the order of wayra/ops.h.
namespace wayra::portable {

using Inputs = std::vector<Placed>;

// elements.cpp
void plan(Planner& planner, op::Copy op, const Inputs& in, Placed out);
void plan(Planner& planner, op::GetRows op, const Inputs& in, Placed out);
void plan(Planner& planner, op::SetRows op, const Inputs& in, Placed out);
void plan(Planner& planner, op::CacheAppend op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Binary op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Unary op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Fill op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Repeat op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Tri op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Mask op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Rope op, const Inputs& in, Placed out);

// rows.cpp
void plan(Planner& planner, op::Norm op, const Inputs& in, Placed out);
void plan(Planner& planner, op::L2Norm op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Softmax op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Reduce op, const Inputs& in, Placed out);
void plan(Planner& planner, op::CumSum op, const Inputs& in, Placed out);
void plan(Planner& planner, op::Argsort op, const Inputs& in, Placed out);  // also of I32, by its bits

}  // namespace wayra::portable
