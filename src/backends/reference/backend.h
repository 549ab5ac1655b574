#pragma once

#include "device/device.h"

namespace wayra {

// Plain ops on one host thread, in f32: what every other back end is compared with.
const Backend* reference_backend();

// The same device with another routine in place of run_plain, to watch it or to plant a fault.
using PlainKernel = void (*)(const step::Plain& step);
std::unique_ptr<Device> reference_device(PlainKernel kernel);

}  // namespace wayra
