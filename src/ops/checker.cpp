#include "ops/checker.h"

#include "device/registry.h"
#include "ops/comparison.h"

namespace wayra::harness {

Checker::Checker(const std::string& device, const DeviceOptions& options)
    : Checker([device](const DeviceOptions& chosen) { return open_device(device, chosen); }, options) {}

Device& Checker::device(Role role) {
  std::unique_ptr<Device>& opened = devices_[role];
  if (opened) return *opened;
  DeviceOptions options = options_;
  options.deterministic |= role == Role::deterministic;
  if (role == Role::serial) {
    options.pdl = false;
    options.threads = 1;
  }
  opened = role == Role::reference ? open_device("reference") : open_(options);
  return *opened;
}

Verdict Checker::check(const Recipe& recipe) {
  try {
    const Outcome actual = run_on(device(recipe.role), recipe.phase, recipe.build);
    Outcome expected = run_on(device(recipe.judge), recipe.phase, recipe.twin ? recipe.twin : recipe.build);
    // A device must agree with itself to the bit.
    if (recipe.judge != Role::reference) {
      for (Result& result : expected.results) result.tolerance = kExact;
    }
    std::string faults = describe_faults(actual, expected);
    return {faults.empty() ? Verdict::passed : Verdict::failed, std::move(faults)};
  } catch (const Declined& reason) {
    return {Verdict::skipped, reason.what()};
  } catch (const std::exception& error) {
    return {Verdict::failed, fmt::format("  {}\n", error.what())};
  }
}

Outcome run_on(Device& device, Phase phase, const Build& build) {
  Case test(device);
  build(test);
  return test.run(phase);
}

std::string describe_faults(const Outcome& actual, const Outcome& expected) {
  std::string faults = expected.results.empty() ? "  the case checks nothing\n" : "";
  for (size_t i = 0; i < expected.results.size(); ++i)
    faults += describe_differences(actual.results.at(i), expected.results[i]);
  faults += actual.misbehaviour + expected.misbehaviour;
  return faults.empty() ? faults : faults + "  steps:\n" + actual.steps;
}

}  // namespace wayra::harness
