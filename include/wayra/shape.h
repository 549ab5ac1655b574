#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace wayra {

inline constexpr int kMaxDims = 4;

// Extents with the innermost first, as GGUF lists them: a matrix is {row length, rows}.
struct Shape {
  std::array<int64_t, kMaxDims> extents;

  constexpr Shape(int64_t d0 = 1, int64_t d1 = 1, int64_t d2 = 1, int64_t d3 = 1) : extents{d0, d1, d2, d3} {}

  constexpr int64_t operator[](size_t axis) const { return extents[axis]; }
  constexpr int64_t& operator[](size_t axis) { return extents[axis]; }
  constexpr int64_t rows() const { return extents[1] * extents[2] * extents[3]; }
  constexpr int64_t elements() const { return extents[0] * rows(); }
  bool operator==(const Shape&) const = default;

  // The number of axes up to the last whose extent is not 1; at least 1.
  int rank() const;
};

// "[4096, 1024]". fmt finds it by this name.
std::string format_as(const Shape& shape);

}  // namespace wayra
