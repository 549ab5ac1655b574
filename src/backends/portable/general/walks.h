#pragma once

#include <string_view>

#include "backends/portable/kernels/views.h"
#include "backends/portable/planner.h"

namespace wayra::portable {

// An operand, or a tensor in the workspace.
struct Placed : Layout {
  Address data;

  Placed(const Layout& layout, Address address) : Layout(layout), data(address) {}
  Placed(const Operand& operand) : Layout(operand), data(address_of(operand)) {}
};

Placed make_temporary(Planner& planner, Type type, const Shape& shape);

// For a plan that takes a step.
Operand as_operand(const Placed& x);

// Its elements are converted to and from f32, and an axis of extent 1 is broadcast.
PlainView view_of(const Placed& x);

// Its elements are moved unchanged.
PlainView bits_of(const Placed& x);

PlainIndices indices_of(const Placed& x);

// The least s with 2^s >= count.
int ceil_log2(int64_t count);

// Threads in a group, unless a long row asks for more.
int usual_threads(const Limits& limits);

// The shift of the smallest team, of at most `most` threads, whose stretch holds a row of `count` elements.
int team_shift(int64_t count, int most);

// Over the rows of `shape`.
PlainWalk make_walk(const Shape& shape, int64_t parts, int shift = 0);

struct Grid {
  Variant variant;
  Groups groups;
};

Grid grid_for(const Limits& limits, std::string_view kernel, const PlainWalk& walk, int shared_words_of_thread);

// Launches a team for each task of parameters.walk.
template <class Parameters>
void launch_walk(Planner& planner, std::string_view kernel, const Parameters& parameters,
                 int shared_words_of_thread = 0) {
  const Grid grid = grid_for(planner.limits(), kernel, parameters.walk, shared_words_of_thread);
  planner.launch(grid.variant, grid.groups, parameters);
}

}  // namespace wayra::portable
