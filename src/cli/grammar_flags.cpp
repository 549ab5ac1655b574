#include "cli/grammar_flags.h"

#include "base/error.h"
#include "base/text_file.h"
#include "cli/help.h"
#include "formats/json.h"
#include "text/grammar/gbnf_parser.h"
#include "text/grammar/json_schema.h"

namespace wayra::cli {
namespace {

std::string read(const std::string& path) {
  std::string text = read_text_file(path, grammar::kMaxGrammarBytes);
  require(!text.empty(), "{} is empty", path);
  return text;
}

}  // namespace

void GrammarFlags::add_to(CLI::App& command) {
  begin_group(command, "Grammar");
  std::vector<CLI::Option*> options;
  const auto add = [&](const char* names, const char* kind, std::string& value, const char* help) {
    CLI::Option* option = command.add_option(names, value, help)->type_name(kind);
    for (CLI::Option* other : options) option->excludes(other);
    options.push_back(option);
  };
  add("--grammar", "TEXT", grammar_, "A GBNF grammar that each reply must match");
  add("--grammar-file", "FILE", grammar_file_, "A file that holds it");
  add("-j,--json-schema", "JSON", schema_, "A JSON Schema that each reply must satisfy; {} is any JSON");
  add("--jf,--json-schema-file", "FILE", schema_file_, "A file that holds it");
}

GrammarFlags::Rules GrammarFlags::rules() const {
  if (schema_.empty() && schema_file_.empty()) return {grammar_file_.empty() ? grammar_ : read(grammar_file_)};
  const auto schema = std::make_shared<const nlohmann::ordered_json>(
      schema_.empty() ? parse_ordered_json(read(schema_file_), schema_file_)
                      : parse_ordered_json(schema_, "--json-schema"));
  return {json_schema_to_gbnf(*schema), schema};
}

}  // namespace wayra::cli
