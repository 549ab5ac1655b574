#pragma once

#include "server/field.h"

namespace wayra::server {

// Throws an ApiError naming a member of `fields` that would change the result elsewhere, and is not implemented here.
void refuse_missing_features(const Field& fields);

}  // namespace wayra::server
