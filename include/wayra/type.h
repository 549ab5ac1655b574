#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "wayra/shape.h"

namespace wayra {

// Element types, numbered as in GGUF files.
enum class Type : uint8_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  I32 = 26,
  IQ1_M = 29,
  BF16 = 30,
  TQ1_0 = 34,
  TQ2_0 = 35,
  MXFP4 = 39,
  NVFP4 = 40,
  Q1_0 = 41,
  Q2_0 = 42,
};

struct TypeInfo {
  Type type;
  std::string_view name;
  int block;  // elements stored together; a row holds whole blocks
  int bytes;  // in a block
};

const TypeInfo& type_info(Type type);
std::span<const TypeInfo> all_types();
std::optional<Type> type_from_id(uint32_t gguf_id);
std::optional<Type> type_from_name(std::string_view name);  // in any letter case

inline bool is_quantized(Type type) { return type_info(type).block > 1; }
inline bool is_float(Type type) { return type == Type::F32 || type == Type::F16 || type == Type::BF16; }
inline bool is_cache_type(Type type) { return is_float(type) || type == Type::Q8_0 || type == Type::Q4_0; }
inline std::string_view format_as(Type type) { return type_info(type).name; }

// Of a dense tensor, as a file stores it.
inline size_t byte_size(Type type, const Shape& shape) {
  const TypeInfo& info = type_info(type);
  return static_cast<size_t>(shape.elements() / info.block * info.bytes);
}

}  // namespace wayra
