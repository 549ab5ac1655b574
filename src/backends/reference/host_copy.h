#pragma once

#include "wayra/layout.h"

namespace wayra {

// op::Copy, between plain addresses.
void copy_on_host(const Layout& from, const void* source, const Layout& to, void* target);

}  // namespace wayra
