#include "cli/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

namespace wayra::cli {
namespace {

constexpr size_t kNameColumns = 36;
constexpr size_t kTextColumns = 80;
constexpr size_t kLongestAbbreviation = 5;

// A short name that stands before a longer one is an abbreviation, which llama.cpp writes with one dash.
std::string names_of(const CLI::Option& flag) {
  std::vector<std::string> names;
  for (const std::string& letter : flag.get_snames()) names.push_back("-" + letter);
  for (const std::string& name : flag.get_lnames()) {
    const bool is_short = name.size() <= kLongestAbbreviation && name.size() < flag.get_lnames().back().size();
    names.push_back((is_short ? "-" : "--") + name);
  }
  return fmt::to_string(fmt::join(names, ", "));
}

// CLI11 puts what its checks say after the type: "INT:INT in [0 - 9]", "TEXT:{on,off}".
std::string value_of(const CLI::Option& flag) {
  if (flag.get_items_expected_max() == 0) return "";
  const std::string described = flag.get_type_name();
  const std::string type = described.substr(0, described.find(':'));
  if (const size_t choices = described.find(":{"); choices != std::string::npos) return described.substr(choices + 1);
  return type == "INT" || type == "UINT" ? "N" : type == "FLOAT" ? "X" : type;
}

class HelpFormat final : public CLI::Formatter {
 public:
  std::string make_option(const CLI::Option* flag, bool is_positional) const override {
    const std::string left = "  " + (is_positional ? flag->get_name(true) : names_of(*flag) + " " + value_of(*flag));
    const std::string indent(kNameColumns, ' ');
    std::string text = flag->get_description();
    if (!flag->get_default_str().empty() && !value_of(*flag).empty())
      text += " (default: " + flag->get_default_str() + ")";
    std::ostringstream lines;
    lines << left << (left.size() < kNameColumns ? indent.substr(left.size()) : "\n" + indent);
    CLI::detail::streamOutAsParagraph(lines, text, kTextColumns, indent, true) << '\n';
    return lines.str();
  }

  std::string make_usage(const CLI::App* app, std::string name) const override {
    return "Usage: " + CLI::detail::trim_copy(Formatter::make_usage(app, std::move(name))) + "\n";
  }
};

}  // namespace

void set_help_format(CLI::App& app) {
  const auto format = std::make_shared<HelpFormat>();
  format->column_width(kNameColumns);
  format->right_column_width(kTextColumns);
  format->enable_description_formatting(false);
  format->enable_footer_formatting(false);
  format->label("POSITIONALS", "Arguments");
  format->label("OPTIONS", "FLAGS");
  format->label("SUBCOMMAND", "COMMAND");
  app.formatter(format);
  app.group("Commands");
  begin_group(app, "Flags");
  app.set_help_flag("-h,--help", "Print this help");
}

}  // namespace wayra::cli
