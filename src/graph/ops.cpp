#include "wayra/ops.h"

#include <array>

namespace wayra {
namespace {

constexpr std::array kBinaryNames{"ADD", "MUL", "SUB", "DIV", "SWIGLU_OAI"};
constexpr std::array kUnaryNames{"SILU", "GELU",    "GELU_ERF",    "TANH",      "GELU_QUICK", "RELU", "LEAKY_RELU",
                                 "ELU",  "SIGMOID", "HARDSIGMOID", "HARDSWISH", "SOFTPLUS",   "EXP",  "LOG",
                                 "SIN",  "COS",     "SQR",         "SQRT",      "ABS",        "NEG",  "SGN",
                                 "STEP", "SCALE",   "CLAMP",       "SOFTCAP"};
constexpr std::array kReduceNames{"SUM_ROWS", "MEAN", "ARGMAX"};
static_assert(kUnaryNames.size() == static_cast<size_t>(op::Unary::Kind::soft_cap) + 1);

std::string_view name_of(op::Copy /*op*/) { return "CPY"; }
std::string_view name_of(op::Fill /*op*/) { return "FILL"; }
std::string_view name_of(op::Repeat /*op*/) { return "REPEAT"; }
std::string_view name_of(op::GetRows /*op*/) { return "GET_ROWS"; }
std::string_view name_of(op::SetRows /*op*/) { return "SET_ROWS"; }
std::string_view name_of(op::Binary op) { return kBinaryNames.at(static_cast<size_t>(op.kind)); }
std::string_view name_of(op::Unary op) { return kUnaryNames.at(static_cast<size_t>(op.kind)); }
std::string_view name_of(op::Norm op) { return op.centered ? "NORM" : "RMS_NORM"; }
std::string_view name_of(op::L2Norm /*op*/) { return "L2_NORM"; }
std::string_view name_of(op::Reduce op) { return kReduceNames.at(static_cast<size_t>(op.kind)); }
std::string_view name_of(op::CumSum /*op*/) { return "CUMSUM"; }
std::string_view name_of(op::Argsort /*op*/) { return "ARGSORT"; }
std::string_view name_of(op::Softmax /*op*/) { return "SOFT_MAX"; }
std::string_view name_of(op::Tri /*op*/) { return "TRI"; }
std::string_view name_of(op::SolveTri /*op*/) { return "SOLVE_TRI"; }
std::string_view name_of(op::MatMul /*op*/) { return "MUL_MAT"; }
std::string_view name_of(op::ExpertMatMul /*op*/) { return "MUL_MAT_ID"; }
std::string_view name_of(op::Rope /*op*/) { return "ROPE"; }
std::string_view name_of(op::CacheAppend /*op*/) { return "CACHE_APPEND"; }
std::string_view name_of(op::Attention /*op*/) { return "FLASH_ATTN_EXT"; }
std::string_view name_of(op::ShortConvolution /*op*/) { return "SSM_CONV"; }
std::string_view name_of(op::DeltaRule /*op*/) { return "GATED_DELTA_NET"; }
std::string_view name_of(op::Mask /*op*/) { return "MASK"; }
std::string_view name_of(op::Sample /*op*/) { return "SAMPLE"; }

}  // namespace

std::string_view op_name(const Op& op) {
  return std::visit([](auto typed) { return name_of(typed); }, op);
}

}  // namespace wayra
