#include "graph/ops.h"

#include <array>

namespace wayra {
namespace {

constexpr std::array kUnaryNames{"SILU", "GELU", "GELU_ERF", "TANH"};

std::string_view name_of(op::Copy /*op*/) { return "CPY"; }
std::string_view name_of(op::GetRows /*op*/) { return "GET_ROWS"; }
std::string_view name_of(op::Binary op) { return op.kind == op::Binary::Kind::add ? "ADD" : "MUL"; }
std::string_view name_of(op::Unary op) { return kUnaryNames.at(static_cast<size_t>(op.kind)); }
std::string_view name_of(op::Norm op) { return op.centered ? "NORM" : "RMS_NORM"; }
std::string_view name_of(op::MatMul /*op*/) { return "MUL_MAT"; }
std::string_view name_of(op::Rope /*op*/) { return "ROPE"; }
std::string_view name_of(op::CacheAppend /*op*/) { return "SET_ROWS"; }
std::string_view name_of(op::Attention /*op*/) { return "FLASH_ATTN_EXT"; }
std::string_view name_of(op::Mask /*op*/) { return "MASK"; }
std::string_view name_of(op::Sample /*op*/) { return "SAMPLE"; }

}  // namespace

std::string_view op_name(const Op& op) {
  return std::visit([](auto typed) { return name_of(typed); }, op);
}

}  // namespace wayra
