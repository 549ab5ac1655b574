#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace wayra {

class DeviceGroup;

// What a matrix is for, as its GGUF name tells.
struct WeightRole {
  enum class Kind : uint8_t {
    table,    // only rows of it are looked up
    layer,    // with the layer's cache
    experts,  // with their router, so that they stay one step
    output,
  } kind;
  size_t layer = 0;

  // In a `tied` model the token embedding is the output matrix too.
  static WeightRole of(std::string_view name, bool tied);
};

// Which member of a group holds each part of a model.
struct Placement {
  DeviceGroup* devices = nullptr;
  bool tied = false;
  int tables = 0, output = 0;
  std::vector<int> layers, experts;  // by layer
  std::set<std::string> in_place;    // matrices that the CPU reads from their file, and keeps no copy of

  int member_of(const WeightRole& role) const;
  int member_of(std::string_view name) const { return member_of(WeightRole::of(name, tied)); }
};

}  // namespace wayra
