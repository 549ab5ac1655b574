// Runs the cases of `wayra ops test -dev cpu`, or one in every N of them: check_ops [N]

#include <fmt/format.h>
#include <hwy/contrib/sort/vqsort.h>
#include <hwy/timer.h>

#include <algorithm>
#include <string>

#include "ops/checker.h"

// Stand-ins for all that the back end uses of Highway's libraries when it is compiled for one instruction set.
bool hwy::platform::GetCpuString(char* /*name*/) { return false; }

void hwy::VQSort(uint64_t* keys, size_t count, SortAscending /*order*/) { std::sort(keys, keys + count); }

void hwy::VQSelect(uint64_t* keys, size_t count, size_t place, SortAscending /*order*/) {
  std::nth_element(keys, keys + place, keys + count);
}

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
