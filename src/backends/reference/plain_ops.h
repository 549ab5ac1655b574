#pragma once

#include "device/program.h"

namespace wayra {

// Runs one op on the calling thread. Its operands are in host memory, with any strides; a weight is in its file format.
void run_plain(const step::Plain& step);

}  // namespace wayra
