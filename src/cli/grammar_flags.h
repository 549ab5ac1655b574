#pragma once

#include <CLI/CLI.hpp>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace wayra::cli {

class GrammarFlags {
 public:
  struct Rules {
    std::string gbnf;                                      // empty if replies are free
    std::shared_ptr<const nlohmann::ordered_json> schema;  // that it was made from, if any
  };

  // This object must outlive the parse.
  void add_to(CLI::App& command);

  Rules rules() const;

 private:
  std::string grammar_, grammar_file_, schema_, schema_file_;
};

}  // namespace wayra::cli
