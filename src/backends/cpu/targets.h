#pragma once

#include "base/simd_targets.h"
