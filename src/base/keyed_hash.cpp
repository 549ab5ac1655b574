#include "base/keyed_hash.h"

#include <random>

namespace wayra {

std::array<uint64_t, 2> draw_hash_secret() {
  std::random_device random;
  std::uniform_int_distribution<uint64_t> any;
  return {any(random), any(random) | 1};
}

}  // namespace wayra
