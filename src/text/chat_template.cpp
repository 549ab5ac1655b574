#include "text/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/printable.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/importer.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"

namespace wayra {
namespace {

using jinja::Dict;
using jinja::Importer;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;

// Templates such as Phi-3's spell a control token as '<|' + role + '|>'. These roles may complete one; no other text
// may.
constexpr std::array<std::string_view, 8> kStandardRoles = {"system", "developer", "user",    "assistant",
                                                            "tool",   "function",  "ipython", "observation"};

// Tokenizing the output can take 40 times its size, so a short request must not yield a long one.
constexpr size_t kBaseOutputBytes = 2 * jinja::kMaxSourceBytes;
constexpr size_t kOutputPerInputByte = 16;

Value import_messages(Importer& importer, const Json& json) {
  require(json.is_array(), "messages must be an array, not {}", json.type_name());
  std::vector<Value> imported;
  for (const Json& message : json) {
    require(message.is_object(), "message {} must be an object, not {}", imported.size(), message.type_name());
    Dict fields = importer.object(message);
    const Value* role = fields.find("role");
    if (role != nullptr && role->is(jinja::Kind::string) && std::ranges::count(kStandardRoles, role->text().view())) {
      fields.set(Text::literal("role"), Text::literal(role->text().view()));
    }
    imported.emplace_back(std::move(fields));
  }
  return jinja::List(std::move(imported));
}

Dict import_variables(Importer& importer, const Json& messages, const ChatOptions& options) {
  Dict variables;
  if (options.variables != nullptr && !options.variables->is_null()) {
    require(options.variables->is_object(), "variables must be an object, not {}", options.variables->type_name());
    variables = importer.object(*options.variables);
  }
  variables.set(Text::literal("messages"), import_messages(importer, messages));
  variables.set(Text::literal("add_generation_prompt"), options.add_generation_prompt);
  if (options.tools != nullptr && !options.tools->is_null()) {
    require(options.tools->is_array(), "tools must be an array, not {}", options.tools->type_name());
    variables.set(Text::literal("tools"), importer.value(*options.tools));
  }
  return variables;
}

void set_default(Dict& variables, std::string_view name, Value value) {
  if (variables.find(name) == nullptr) variables.set(Text::literal(name), std::move(value));
}

// The message may quote the template, or be written by it.
[[noreturn]] void fail_in_template(const Error& error) {
  constexpr size_t kMaxMessageBytes = 1000;
  fail("chat template, {}", printable(error.what(), kMaxMessageBytes));
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::string bos_token, std::string eos_token)
    : bos_token_(std::move(bos_token)), eos_token_(std::move(eos_token)) {
  try {
    template_ = jinja::parse(source);
  } catch (const Error& error) {
    fail_in_template(error);
  }
}

PromptText ChatTemplate::render(const Json& messages, const ChatOptions& options) const {
  Importer importer;
  Dict variables;
  try {
    variables = import_variables(importer, messages, options);
  } catch (const Error& error) {
    fail("chat request: {}", error.what());
  }
  set_default(variables, "tools", jinja::None{});
  set_default(variables, "documents", jinja::None{});
  set_default(variables, "bos_token", Text::literal(bos_token_));
  set_default(variables, "eos_token", Text::literal(eos_token_));
  try {
    const jinja::Budget budget(importer.bytes());
    const Text output = jinja::render(*template_, variables, options.clock);
    const size_t limit = kBaseOutputBytes + kOutputPerInputByte * importer.bytes();
    require(output.size() <= limit, "the output has {} bytes; for these messages the limit is {}", output.size(),
            limit);
    return output.spans();
  } catch (const Error& error) {
    fail_in_template(error);
  }
}

}  // namespace wayra
