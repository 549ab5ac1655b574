#include "models/placement.h"

#include <charconv>

namespace wayra {

WeightRole WeightRole::of(std::string_view name, bool tied) {
  constexpr std::string_view kBlock = "blk.";
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (name.starts_with(kBlock)) {
    WeightRole role{has("_exps.") || has(".ffn_gate_inp.") ? Kind::experts : Kind::layer};
    std::from_chars(name.data() + kBlock.size(), name.data() + name.size(), role.layer);
    return role;
  }
  const bool is_output = tied && name.starts_with("token_embd.");
  return {has("_embd.") && !is_output ? Kind::table : Kind::output};
}

int Placement::member_of(const WeightRole& role) const {
  if (role.kind == WeightRole::Kind::table) return tables;
  if (role.kind == WeightRole::Kind::output || role.layer >= layers.size()) return output;
  return (role.kind == WeightRole::Kind::experts ? experts : layers)[role.layer];
}

}  // namespace wayra
