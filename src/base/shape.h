#pragma once

#include "wayra/shape.h"
