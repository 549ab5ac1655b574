#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/case.h"
#include "ops/tolerances.h"

namespace wayra::harness {

using Build = std::function<void(Case&)>;

// The device that a graph runs on.
enum class Role : uint8_t {
  tested,
  serial,         // the tested one, without PDL and on one thread
  deterministic,  // the tested one, with that option
  reference,
};

// A graph, and what its checked tensors must agree with.
struct Recipe {
  std::string op;    // ggml's name
  std::string name;  // unique among those of its op
  Phase phase = Phase::prefill;
  Build build;
  std::string_view fused;  // the step that it is written to reach, as fused_name gives it
  Role role = Role::tested;
  Role judge = Role::reference;
  Build twin;  // what the judge runs, if not `build`
};

struct Coverage {
  bool full = false;   // whole grids, and the sizes of real models
  bool large = false;  // tensors beyond 2^31 bytes or elements
  uint64_t seed = 1;   // of the random shapes, layouts and graphs
};

// Gathers the recipes of one family.
class Catalog : public Random {
 public:
  explicit Catalog(const Coverage& wanted) : coverage(wanted) { seed(wanted.seed); }

  Recipe& add(std::string_view op, std::string name, Build build, Phase phase = Phase::prefill);

  // Thins a grid: true at every `period`th call, or always under full coverage. A prime avoids the grid's own periods.
  bool one_in(int period) { return calls_++ % period == 0 || coverage.full; }

  const Coverage coverage;
  std::vector<Recipe> recipes;

 private:
  int calls_ = 0;
};

struct Family {
  const char* name;
  void (*add_to)(Catalog& cases);

  std::vector<Recipe> recipes(const Coverage& coverage) const;
};

std::vector<Family> all_families();
std::vector<Recipe> all_recipes(const Coverage& coverage);

inline constexpr std::array kPhases{Phase::prefill, Phase::decode};
inline constexpr std::array kFloatTypes{Type::F32, Type::F16, Type::BF16};
inline constexpr std::array kCacheTypes{Type::F16, Type::F32, Type::BF16, Type::Q8_0, Type::Q4_0};

std::vector<Type> weight_types();

// One for each file in cases/.
std::vector<Family> copy_families();
std::vector<Family> elementwise_families();
std::vector<Family> row_families();
std::vector<Family> product_families();
std::vector<Family> linear_families();
std::vector<Family> attention_families();
std::vector<Family> recurrent_families();
std::vector<Family> sampling_families();
std::vector<Family> layer_families();
std::vector<Family> block_families();
std::vector<Family> composed_families();
std::vector<Family> large_families();

}  // namespace wayra::harness

namespace wayra {

inline std::string_view format_as(Phase phase) { return phase == Phase::decode ? "decode" : "prefill"; }

}  // namespace wayra
