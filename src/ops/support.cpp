#include "ops/support.h"

#include <algorithm>

namespace wayra::harness {
namespace {

// Nothing if the device declines the recipe.
std::optional<std::vector<Step>> plan_of(Device& device, const Recipe& recipe) {
  try {
    Case sketch(device);
    recipe.build(sketch);
    return sketch.steps(recipe.phase);
  } catch (const Declined&) {
    return std::nullopt;
  }
}

}  // namespace

std::map<std::string, std::string_view> survey_support(Device& device, std::span<const Recipe> recipes) {
  std::map<std::string, std::string_view> cells;
  const auto count = [&](const std::string& row, bool taken) {
    const std::string_view answer = taken ? "yes" : "no";
    std::string_view& cell = cells.try_emplace(row, answer).first->second;
    if (cell != answer) cell = "partly";
  };
  for (const Recipe& recipe : recipes) {
    const auto steps = plan_of(device, recipe);
    if (steps && steps->empty()) continue;  // its tensors were empty
    count(recipe.op, steps.has_value());
    if (recipe.fused.empty()) continue;
    count(fmt::format("fused {}", recipe.fused), steps && std::ranges::count(*steps, recipe.fused, fused_name) > 0);
  }
  return cells;
}

}  // namespace wayra::harness
