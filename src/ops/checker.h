#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "ops/catalog.h"

namespace wayra::harness {

struct Verdict {
  enum Kind : uint8_t { passed, failed, skipped } kind;
  std::string details;  // of a failure, or why the device declined
};

// Runs recipes on one device and judges the results.
class Checker {
 public:
  using Open = std::function<std::unique_ptr<Device>(const DeviceOptions&)>;

  Checker(Open open, const DeviceOptions& options) : open_(std::move(open)), options_(options) {}
  Checker(const std::string& device, const DeviceOptions& options);

  Device& device(Role role = Role::tested);
  Verdict check(const Recipe& recipe);

 private:
  Open open_;
  DeviceOptions options_;
  std::map<Role, std::unique_ptr<Device>> devices_;
};

Outcome run_on(Device& device, Phase phase, const Build& build);

// Empty if the results agree and neither run misbehaved.
std::string describe_faults(const Outcome& actual, const Outcome& expected);

}  // namespace wayra::harness
