#pragma once

#include "wayra/buffer.h"
