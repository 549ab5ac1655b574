#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/product.h"

// Between a file's rows and the panels of panels.h.
namespace wayra::cpu {

// One row of a panel whose last block began as zeros.
struct PanelRow {
  Type type;
  const Product& product;
  int64_t length;
  BlockList panel;
  int64_t row;
};

// Every panel height is a multiple of this.
inline constexpr int kRowsTogether = 4;

// Writes 1 to kRowsTogether adjacent rows of the file, from a multiple of that on.
void write_panel_rows(const std::byte* source, int64_t count, const PanelRow& place);

// Gives exactly what dequantizing the file's row would.
void read_panel_row(const PanelRow& place, float* values);

}  // namespace wayra::cpu
