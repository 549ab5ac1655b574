#pragma once

#include "wayra/graph.h"
