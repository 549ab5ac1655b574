#include "cli/grammar_flags.h"

#include "base/error.h"
#include "base/text_file.h"
#include "formats/json.h"
#include "text/grammar/gbnf_parser.h"
#include "text/grammar/json_schema.h"

namespace wayra::cli {

void GrammarFlags::add_to(CLI::App& command) {
  std::vector<CLI::Option*> options;
  const auto add = [&](const char* names, std::string& value, const char* help) {
    CLI::Option* option = command.add_option(names, value, help)->group("SAMPLING");
    for (CLI::Option* other : options) option->excludes(other);
    options.push_back(option);
  };
  add("--grammar", grammar_, "A GBNF grammar that each reply must match");
  add("--grammar-file", grammar_file_, "A file that holds it");
  add("-j,--json-schema", schema_, "A JSON Schema that each reply must satisfy; {} is any JSON");
  add("--jf,--json-schema-file", schema_file_, "A file that holds it");
}

std::string GrammarFlags::gbnf() const {
  const auto read = [](const std::string& path) {
    std::string text = read_text_file(path, grammar::kMaxGrammarBytes);
    require(!text.empty(), "{} is empty", path);
    return text;
  };
  if (!schema_.empty()) return json_schema_to_gbnf(parse_ordered_json(schema_, "--json-schema"));
  if (!schema_file_.empty()) return json_schema_to_gbnf(parse_ordered_json(read(schema_file_), schema_file_));
  return grammar_file_.empty() ? grammar_ : read(grammar_file_);
}

}  // namespace wayra::cli
