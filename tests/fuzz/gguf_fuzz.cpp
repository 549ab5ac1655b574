// An input is a GGUF file, or one of the two small files of llama.cpp's tools: an importance matrix or base logits.

#include "engine/base_logits.h"
#include "formats/gguf.h"
#include "formats/imatrix.h"
#include "model_file_checks.h"

namespace {

void read_base_logits(std::span<const std::byte> bytes) {
  try {
    const auto base = wayra::BaseLogits::parse(bytes, "input");
    std::vector<float> row(base.vocabulary);
    base.decode_row(base.text.chunks() * base.text.scored_per_chunk() - 1, row);
  } catch (const wayra::Error&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  if (size > 0 && data[0] == '_') {
    read_base_logits(bytes);
  } else if (size == 0 || data[0] != 'G' || wayra::parse_and_read(wayra::gguf::parse, bytes)) {
    wayra::parse_and_read(wayra::parse_imatrix, bytes);
  }
  return 0;
}
