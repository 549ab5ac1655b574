// Runs the cases of `wayra ops test --full`, as one test for each family and target.

#include "backends/backend_test.h"

namespace wayra::harness {
namespace {

class FamilyTest : public ::testing::Test {
 public:
  FamilyTest(const Family& family, const Target& target) : family_(family), target_(target) {}

  void TestBody() override {
    if (const auto reason = why_missing(target_)) GTEST_SKIP() << *reason;
    Checker checker(target_.device, target_.options);
    int declined = 0;
    for (const Recipe& recipe : family_.recipes({.full = true})) {
      const Verdict verdict = checker.check(recipe);
      if (verdict.kind == Verdict::failed) report(recipe.op + " " + recipe.name, verdict.details);
      declined += verdict.kind == Verdict::skipped ? 1 : 0;
    }
    if (declined > 0) fmt::print("[ DECLINED ] {} cases\n", declined);
  }

 private:
  Family family_;
  Target target_;
};

const bool kRegistered = [] {
  for (const Target& target : kTargets) {
    for (const Family& family : all_families()) {
      ::testing::RegisterTest("Ops", fmt::format("{}/{}", family.name, target.name).c_str(), nullptr, nullptr, __FILE__,
                              __LINE__, [=]() -> FamilyTest* { return new FamilyTest(family, target); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace wayra::harness
