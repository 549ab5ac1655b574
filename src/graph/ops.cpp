#include "graph/ops.h"

namespace wayra {
namespace {

std::string_view name_of(op::Copy /*op*/) { return "CPY"; }
std::string_view name_of(op::GetRows /*op*/) { return "GET_ROWS"; }
std::string_view name_of(op::Binary op) { return op.kind == op::Binary::Kind::add ? "ADD" : "MUL"; }
std::string_view name_of(op::Unary op) { return op.kind == op::Unary::Kind::silu ? "SILU" : "GELU"; }
std::string_view name_of(op::Norm op) { return op.centered ? "NORM" : "RMS_NORM"; }
std::string_view name_of(op::MatMul /*op*/) { return "MUL_MAT"; }
std::string_view name_of(op::Rope /*op*/) { return "ROPE"; }
std::string_view name_of(op::CacheAppend /*op*/) { return "SET_ROWS"; }
std::string_view name_of(op::Attention /*op*/) { return "FLASH_ATTN_EXT"; }
std::string_view name_of(op::Sample /*op*/) { return "SAMPLE"; }

}  // namespace

std::string_view op_name(const Op& op) {
  return std::visit([](auto typed) { return name_of(typed); }, op);
}

}  // namespace wayra
