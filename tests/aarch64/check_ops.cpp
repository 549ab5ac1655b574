// Runs the cases of `wayra ops test -dev cpu`, or one in every N of them: check_ops [N]

#include <fmt/format.h>
#include <hwy/timer.h>

#include <string>

#include "ops/checker.h"

// All that the back end uses of Highway's library when it is compiled for one instruction set.
bool hwy::platform::GetCpuString(char* /*name*/) { return false; }

int main(int count, char** arguments) {
  using namespace wayra::harness;
  const size_t period = count > 1 ? std::max(1UL, std::stoul(arguments[1])) : 1;
  Checker checker("cpu", {.threads = 3});
  const std::vector<Recipe> recipes = all_recipes({});
  int passed = 0;
  int failed = 0;
  for (size_t i = 0; i < recipes.size(); i += period) {
    const Verdict verdict = checker.check(recipes[i]);
    ++(verdict.kind == Verdict::passed ? passed : failed);
    if (verdict.kind != Verdict::passed) fmt::print("{} {}\n{}\n", recipes[i].op, recipes[i].name, verdict.details);
  }
  fmt::print("{}: {} passed, {} failed\n", checker.device().info().description, passed, failed);
  return failed == 0 ? 0 : 1;
}
