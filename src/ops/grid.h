#pragma once

#include <functional>
#include <string>

#include "ops/catalog.h"

namespace wayra::harness {

// A shape, with layouts for an op's input and output.
struct Setting {
  Shape shape;
  View input, output;

  // Rows grow to whole blocks.
  Shape shape_for(Type type) const;

  // Has the last op write `result` in the output's layout, and checks it.
  void check(Case& c, const Tensor& result, double tolerance) const;
};

std::string format_as(const Setting& setting);

// Odd, aligned, long and empty shapes in every named layout, and then random ones. Without full coverage it visits one
// in `period`, and the next call takes up where this one left off.
void for_each_setting(Catalog& cases, int period, const std::function<void(const Setting&)>& visit);

// Each named layout that can be written.
const std::vector<View>& plain_views();

}  // namespace wayra::harness
