#pragma once

#include "wayra/type.h"
