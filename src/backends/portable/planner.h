#pragma once

#include <cstddef>
#include <optional>

#include "backends/portable/launch.h"
#include "device/program.h"

namespace wayra::portable {

inline Address address_of(const Buffer& buffer) { return {reinterpret_cast<u64>(buffer.address())}; }
inline Address address_of(const Operand& operand) {
  return address_of(*operand.buffer) + static_cast<i64>(operand.offset);
}
inline Address address_of(const std::optional<Operand>& operand) { return operand ? address_of(*operand) : Address{}; }

// Takes the launches of one step. A step may be planned twice, the first time only to measure its workspace.
class Planner {
 public:
  virtual ~Planner() = default;

  virtual const Limits& limits() const = 0;

  // More memory for this step alone, aligned to kBufferAlignment. It may hold anything.
  virtual Address workspace(size_t bytes) = 0;

  virtual void emit(Launch launch) = 0;

  template <class Parameters>
  void launch(const Variant& variant, const Groups& groups, const Parameters& parameters) {
    emit(make_launch(variant, groups, parameters));
  }
};

}  // namespace wayra::portable
