#pragma once

#include "wayra/ops.h"
