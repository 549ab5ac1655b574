#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/shape.h"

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
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  I32 = 26,
  BF16 = 30,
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
inline std::string_view format_as(Type type) { return type_info(type).name; }

// Of a dense tensor, as a file stores it.
inline size_t byte_size(Type type, const Shape& shape) {
  const TypeInfo& info = type_info(type);
  return static_cast<size_t>(shape.elements() / info.block * info.bytes);
}

}  // namespace wayra
