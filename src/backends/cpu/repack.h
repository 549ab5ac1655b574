#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/product.h"

// Between a file's rows and the panels of panels.h.
namespace wayra::cpu {

// One row of a panel that began as zeros.
struct PanelRow {
  Type type;
  const Product& product;
  int64_t length;
  std::byte* panel;
  int64_t row;
};

void write_panel_row(const std::byte* source, const PanelRow& place);

// Gives exactly what dequantizing the file's row would.
void read_panel_row(const PanelRow& place, float* values);

}  // namespace wayra::cpu
