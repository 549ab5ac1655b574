#pragma once

#include <initializer_list>

#include "wayra/layout.h"

// Gives the operands of an op the layouts that are quickest to walk, without changing which elements meet.
namespace wayra {

// Repeats each axis of extent 1 to fill `shape`.
void broadcast(Layout& x, const Shape& shape);

// Each extent of `from` is 1 or that of `to`.
bool only_broadcasts(const Shape& from, const Shape& to);

void swap_axes(Layout& x, int a, int b);

// For operands with the same extents on axes 1 to 3, the output first: merges and orders those axes, so that rows come
// in the order of the output's memory.
void simplify_rows(std::initializer_list<Layout*> layouts);

// The same for all axes of operands of one shape, which makes rows as long as they can be. If the second operand is
// dense along another axis than the output, that becomes axis 1.
void simplify_elements(std::initializer_list<Layout*> layouts);

// After simplify_elements: `from` is dense across the rows of `to`, so they are best walked in tiles.
bool is_transposed(const Layout& from, const Layout& to);

// Gives both sides of a Copy one shape, and simplifies them. Blocks that are only moved become rows of F16.
// False if the shapes differ and neither side can take the other's; then copy to staging_layout() and from there.
bool simplify_copy(Layout& from, Layout& to);

Layout staging_layout(const Layout& from, const Layout& to);

}  // namespace wayra
