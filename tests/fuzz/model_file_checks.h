#pragma once

#include <cstdlib>
#include <span>
#include <vector>

#include "base/error.h"
#include "formats/model_file.h"
#include "quant/convert.h"

namespace wayra {

// A parser either throws an Error or gives tensors that can be read to their ends. Returns whether it did.
inline bool parse_and_read(ModelFile (*parse)(std::span<const std::byte>), std::span<const std::byte> bytes) {
  ModelFile file;
  try {
    file = parse(bytes);
  } catch (const Error&) {
    return false;
  }
  for (const HostTensor& tensor : file.tensors) {
    if (tensor.bytes.empty() || tensor.bytes.size() != byte_size(tensor.type, tensor.shape)) std::abort();
    std::vector<float> values(tensor.shape.elements());
    dequantize(tensor.type == Type::I32 ? Type::F32 : tensor.type, tensor.bytes.data(), values);
  }
  return true;
}

}  // namespace wayra
