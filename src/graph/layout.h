#pragma once

#include "wayra/layout.h"
