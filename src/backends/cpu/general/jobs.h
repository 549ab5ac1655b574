#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/general/tiles.h"

// The job of each general op, with its operands in the order of wayra/ops.h. No result depends on the number of
// threads.
namespace wayra::cpu {

using Inputs = std::vector<Operand>;

// copies.cpp
std::unique_ptr<Job> make_general(op::Copy op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Fill op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Repeat op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::GetRows op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::SetRows op, const Inputs& in, Operand out, Workers& workers);

// maps.cpp
std::unique_ptr<Job> make_general(op::Binary op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Unary op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Norm op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::L2Norm op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::CumSum op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Softmax op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Tri op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Mask op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Rope op, const Inputs& in, Operand out, Workers& workers);

// reductions.cpp
std::unique_ptr<Job> make_general(op::Reduce op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::Argsort op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::MatMul op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::ExpertMatMul op, const Inputs& in, Operand out, Workers& workers);
std::unique_ptr<Job> make_general(op::SolveTri op, const Inputs& in, Operand out, Workers& workers);

}  // namespace wayra::cpu
