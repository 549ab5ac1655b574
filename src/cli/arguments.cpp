#include "cli/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <string_view>

#include "base/ascii.h"

namespace wayra::cli {
namespace {

using Words = std::vector<std::string>;
using Flags = std::set<const CLI::Option*>;

constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";

// The variables that matter and are not named after their flags.
constexpr std::pair<std::string_view, std::string_view> kRenamedVariables[] = {
    {"--think", "--reasoning-format"},
    {"--think-budget", "--reasoning-budget"},
    {"--rope-scaling-type", "--rope-scaling"},
    {"--static-path", "--path"},
    {"--spec-draft-hf-repo", "--spec-draft-hf"}};

bool is_letter(std::string_view word, size_t at) { return at < word.size() && std::isalpha(word[at] & 0xff) != 0; }

// CLI11 would read -ngl as -n gl, so such flags are declared with two dashes and get their second one here.
std::string declared_name(std::string name) {
  if (is_letter(name, 1) && is_letter(name, 2)) name.insert(0, 1, '-');
  if (name.starts_with("--")) std::ranges::replace(name, '_', '-');
  return name;
}

// CLI11 drops commas as if they stood between thousands, and would read 0,7 as 7.
void check_number(const CLI::Option& flag, const std::string& name, const std::string& value) {
  const std::string type = flag.get_type_name();
  const bool is_number = type.starts_with("FLOAT") || type.starts_with("INT") || type.starts_with("UINT");
  if (is_number && value.find(',') != std::string::npos) {
    throw CLI::ValidationError(name, fmt::format("takes one number with no comma, not '{}'", value));
  }
}

// Returns the flags that it found.
Flags respell(const CLI::App& command, Words& words) {
  Flags found;
  for (size_t index = 0; index < words.size() && words[index] != "--"; ++index) {
    std::string& word = words[index];
    if (!word.starts_with("--") && !(word.starts_with('-') && is_letter(word, 1))) continue;
    const std::string typed = word.substr(0, word.find('='));
    const std::string name = declared_name(typed);
    const bool is_long = name.starts_with("--");
    const CLI::Option* flag = command.get_option_no_throw(is_long ? name : name.substr(0, 2));
    if (flag == nullptr) throw CLI::ValidationError(fmt::format("`{}` has no flag {}", command.get_name(), typed));
    found.insert(flag);
    word.replace(0, typed.size(), name);
    if (const std::string attached = word.substr(is_long ? name.size() : 2); !attached.empty()) {
      check_number(*flag, typed, attached.substr(attached.starts_with('=') ? 1 : 0));
    } else if (flag->get_items_expected_min() > 0 && ++index < words.size()) {
      check_number(*flag, typed, words[index]);
    }
  }
  return found;
}

std::string flag_of(std::string_view variable) {
  std::string name = declared_name("--" + lower_case(variable.substr(kVariablePrefix.size())));
  for (const auto& [derived, real] : kRenamedVariables) {
    if (name == derived) return std::string(real);
  }
  return name;
}

// Empty if the value asks for nothing.
std::string word_for(const CLI::App& command, const std::string& name, const std::string& value) {
  if (command.get_option(name)->get_items_expected_min() > 0) return name + "=" + value;
  const std::string state = lower_case(value);
  if (state != "0" && state != "false" && state != "off" && state != "disabled") return name;
  const std::string opposite = "--no-" + name.substr(2);
  return command.get_option_no_throw(opposite) != nullptr ? opposite : "";
}

// Containers set llama-server up in this way. The command line comes first.
Words words_from_environment(const CLI::App& command, const Flags& given) {
  const auto is_given = [&](const CLI::Option* flag) { return given.contains(flag); };
  Words words, read, unknown;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with(kVariablePrefix) || equals >= text.size() - 1) continue;
    const std::string_view variable = text.substr(0, equals);
    const std::string name = flag_of(variable);
    const CLI::Option* flag = command.get_option_no_throw(name);
    if (flag != nullptr && (is_given(flag) || std::ranges::any_of(flag->get_excludes(), is_given))) continue;
    (flag != nullptr ? read : unknown).emplace_back(variable);
    if (flag != nullptr) words.push_back(word_for(command, name, std::string(text.substr(equals + 1))));
  }
  if (!read.empty()) fmt::print(stderr, "note: taking flags from {}\n", fmt::join(read, ", "));
  if (!unknown.empty()) fmt::print(stderr, "note: ignoring {}\n", fmt::join(unknown, ", "));
  std::erase(words, "");
  respell(command, words);
  return words;
}

}  // namespace

Words arguments_to_parse(const CLI::App& app, Words words) {
  if (words.empty() || words[0] == "help") words = words.size() > 1 ? Words{words[1], "--help"} : Words{"--help"};
  const std::string first = words[0];
  if (first.starts_with('-') && app.get_option_no_throw(first) != nullptr) return {first};
  const CLI::App* command = app.get_subcommand_no_throw(first);
  if (command == nullptr) {
    Words names;
    for (const CLI::App* each : app.get_subcommands({})) names.push_back(each->get_name());
    throw CLI::ValidationError(
        fmt::format("'{}' is not a command; begin with one of {}", first, fmt::join(names, ", ")));
  }
  const Flags given = respell(*command, words);
  if (command->get_name() == "serve" && !given.contains(command->get_help_ptr())) {
    const Words more = words_from_environment(*command, given);
    words.insert(words.begin() + 1, more.begin(), more.end());
  }
  std::ranges::reverse(words);
  return words;
}

}  // namespace wayra::cli
