#pragma once

#include "device/device.h"

namespace wayra {

// Plain ops on one host thread, in f32: what every other back end is compared with.
const Backend* reference_backend();

}  // namespace wayra
