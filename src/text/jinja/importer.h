#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "text/jinja/value.h"

namespace wayra::jinja {

// Turns JSON into untrusted values, and measures it.
class Importer {
 public:
  size_t bytes() const { return bytes_; }

  Dict object(const nlohmann::ordered_json& json);
  Value value(const nlohmann::ordered_json& json);

 private:
  Text text(const std::string& string);

  size_t bytes_ = 0;
  int depth_ = 0;
};

Value from_json(std::string_view text);

}  // namespace wayra::jinja
