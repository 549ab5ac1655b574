#pragma once

#include <cstddef>
#include <vector>

#include "server/endpoints.h"

namespace wayra::server {

struct Embeddings {
  std::vector<std::vector<float>> values;  // for each input, its rows end to end
  size_t width = 0;
  size_t tokens = 0;
};

struct Scores {
  std::vector<float> values;
  size_t tokens = 0;
};

// `input` is a text, an array of ids, or an array of either. Both throw an ApiError if the model is of another kind.
Embeddings embed(const Call& call, const Field& input, bool allow_unpooled = false);
Scores score(const Call& call, const Field& query, const std::vector<Field>& documents);

}  // namespace wayra::server
