#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/error.h"
#include "engine/base_logits.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const auto base = wayra::BaseLogits::parse(std::as_bytes(std::span(data, size)), "input");
    std::vector<float> row(base.vocabulary);
    base.decode_row(base.text.chunks() * base.text.scored_per_chunk() - 1, row);
  } catch (const wayra::Error&) {
    return 0;
  }
  return 0;
}
