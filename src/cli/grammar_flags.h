#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace wayra::cli {

class GrammarFlags {
 public:
  // This object must outlive the parse.
  void add_to(CLI::App& command);

  // Empty if replies are free.
  std::string gbnf() const;

 private:
  std::string grammar_, grammar_file_, schema_, schema_file_;
};

}  // namespace wayra::cli
