#include "backends/cpu/cache_rows.h"

#include <span>

#include "backends/cpu/rows.h"
#include "backends/reference/rows.h"
#include "base/error.h"

namespace wayra::cpu {

CacheRows cache_rows(const Operand& cache, int64_t head) {
  const TypeInfo& info = type_info(cache.type);
  const auto bytes = [&](int axis) { return cache.strides[axis] / info.block * info.bytes; };
  return {cache.type, cache.shape[0], cache.data<std::byte>() + head * bytes(2), bytes(1), bytes(3)};
}

void append_row(const Operand& cache, int64_t slot, int64_t head, const float* x) {
  require(slot >= 0 && slot / kPageTokens < cache.shape[3], "slot {} is outside the cache {}", slot, cache.shape);
  if (cache.type != Type::F16) {
    return reference::write_row(cache, {slot % kPageTokens, head, slot / kPageTokens}, std::span(x, cache.shape[0]));
  }
  std::byte* row = cache_rows(cache, head).row(slot / kPageTokens, slot % kPageTokens);
  narrow_to_f16(x, cache.shape[0], reinterpret_cast<uint16_t*>(row));
}

}  // namespace wayra::cpu
