#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "wayra/shape.h"
#include "wayra/type.h"

namespace wayra {

// A dense tensor in host memory, in its file format.
struct HostTensor {
  std::string name;
  Type type = Type::F32;
  Shape shape;
  std::span<const std::byte> bytes;   // of any alignment: safetensors files promise none
  std::shared_ptr<const void> owner;  // keeps `bytes` valid: a mapped file, or a converted copy
  bool mapped = false;                // `bytes` lie in a mapped file, so their pages can be dropped after use
  bool in_place = false;              // the CPU is to keep no copy of a mapped weight, and read it at each use
};

}  // namespace wayra
