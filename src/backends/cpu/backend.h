#pragma once

#include "device/device.h"

namespace wayra {

// The host's cores, with the widest vector instructions that they have.
const Backend& cpu_backend();

}  // namespace wayra
