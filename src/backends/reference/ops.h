#pragma once

#include "backends/reference/rows.h"

namespace wayra::reference {

// copies.cpp
void run(op::Copy op, const Inputs& in, const Operand& out);
void run(op::Fill op, const Inputs& in, const Operand& out);
void run(op::Repeat op, const Inputs& in, const Operand& out);
void run(op::GetRows op, const Inputs& in, const Operand& out);
void run(op::SetRows op, const Inputs& in, const Operand& out);
void run(op::CacheAppend op, const Inputs& in, const Operand& out);

// elementwise.cpp
void run(op::Binary op, const Inputs& in, const Operand& out);
void run(op::Unary op, const Inputs& in, const Operand& out);
void run(op::Tri op, const Inputs& in, const Operand& out);

// row_ops.cpp
void run(op::Norm op, const Inputs& in, const Operand& out);
void run(op::L2Norm op, const Inputs& in, const Operand& out);
void run(op::Reduce op, const Inputs& in, const Operand& out);
void run(op::CumSum op, const Inputs& in, const Operand& out);
void run(op::Argsort op, const Inputs& in, const Operand& out);
void run(op::Softmax op, const Inputs& in, const Operand& out);

// products.cpp
void run(op::MatMul op, const Inputs& in, const Operand& out);
void run(op::ExpertMatMul op, const Inputs& in, const Operand& out);
void run(op::SolveTri op, const Inputs& in, const Operand& out);

// attention.cpp
void run(op::Rope op, const Inputs& in, const Operand& out);
void run(op::Attention op, const Inputs& in, const Operand& out);

// recurrent.cpp
void run(op::ShortConvolution op, const Inputs& in, const Operand& out);
void run(op::DeltaRule op, const Inputs& in, const Operand& out);

// sampling.cpp
void run(op::Mask op, const Inputs& in, const Operand& out);
void run(op::Sample op, const Inputs& in, const Operand& out);

}  // namespace wayra::reference
