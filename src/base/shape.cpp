#include "wayra/shape.h"

#include <fmt/ranges.h>

namespace wayra {

int Shape::rank() const {
  int rank = kMaxDims;
  while (rank > 1 && extents[rank - 1] == 1) --rank;
  return rank;
}

std::string format_as(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.extents.begin(), shape.extents.begin() + shape.rank(), ", "));
}

}  // namespace wayra
