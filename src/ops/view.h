#pragma once

#include <array>
#include <string>

#include "ops/random.h"
#include "wayra/layout.h"

namespace wayra::harness {

// A way to lay out a tensor of any shape. Along axis 0, and in `offset`, it counts in the type's blocks.
struct View {
  std::string name;
  std::array<int, kMaxDims> order{0, 1, 2, 3};  // the axes, from the innermost in memory
  std::array<int, kMaxDims> padding{};
  int offset = 0;
  int broadcast_axis = -1;

  static View random(Random& random);

  // A quantized tensor keeps its rows dense, whatever the order.
  Layout layout(Type type, const Shape& shape) const;
};

inline const std::string& format_as(const View& view) { return view.name; }

inline const View kDense{"dense"};
inline const View kMisaligned{.name = "misaligned", .offset = 1};
inline const View kPadded{.name = "padded", .padding = {8, 1, 0, 0}};  // which keeps rows as aligned as they were
inline const View kSliced{.name = "sliced", .padding = {3, 2, 0, 0}, .offset = 7};
inline const View kSwapped{.name = "swapped", .order = {0, 2, 1, 3}};
inline const View kTransposed{.name = "transposed", .order = {1, 0, 2, 3}};
inline const View kPermuted{.name = "permuted", .order = {2, 3, 0, 1}};
inline const View kBroadcast{.name = "broadcast", .broadcast_axis = 1};

}  // namespace wayra::harness
