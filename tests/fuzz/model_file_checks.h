#pragma once

#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "base/error.h"
#include "formats/model_file.h"
#include "quant/convert.h"

namespace wayra {

// A parser either throws an Error or gives tensors that can be read to their ends.
inline void parse_and_read(ModelFile (*parse)(std::span<const std::byte>), const uint8_t* data, size_t size) {
  ModelFile file;
  try {
    file = parse(std::as_bytes(std::span(data, size)));
  } catch (const Error&) {
    return;
  }
  for (const HostTensor& tensor : file.tensors) {
    if (tensor.bytes.size() != byte_size(tensor.type, tensor.shape)) std::abort();
    std::vector<float> values(tensor.shape.elements());
    dequantize(tensor.type == Type::I32 ? Type::F32 : tensor.type, tensor.bytes.data(), values);
  }
}

}  // namespace wayra
