#include "backends/backend_test.h"

namespace wayra::harness {
namespace {

// The reference fuses nothing, so this also checks that the planner's fusions keep a graph's meaning.
TEST_P(Backends, RandomGraphs) {
  constexpr int64_t kWidth = 64;
  for (int seed = 0; seed < 150; ++seed) {
    compare(fmt::format("random graph {}", seed), kPhases[seed % 2], [&](Case& c) {
      c.seed(seed);
      std::vector<Tensor> made{c.random({kWidth, 1 + seed % 3})};
      const auto recent = [&] { return made[made.size() - 1 - c.below(std::min<uint32_t>(made.size(), 3))]; };
      for (int i = 0; i < 14; ++i) {
        const Tensor a = recent();
        const Tensor b = recent();
        const uint32_t choice = c.below(10);
        if (choice < 4) made.push_back(matmul(c.weight(Type::F32, kWidth, kWidth), a));
        if (choice == 4) made.push_back(a + c.random(kWidth));
        if (choice == 5) made.push_back(a + b);
        if (choice == 6) made.push_back(silu(a) * b);
        if (choice == 7) made.push_back(gelu(a));
        if (choice >= 8) made.push_back((choice == 8 ? rms_norm : norm)(a, 1e-5F) * c.random(kWidth));
        if (i == 13 || c.below(8) == 0) c.check(fmt::format("value {}", i), made.back(), 10 * kF32Tolerance);
      }
    });
  }
}

}  // namespace
}  // namespace wayra::harness
