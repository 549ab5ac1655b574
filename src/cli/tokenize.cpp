#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>
#include <optional>
#include <string>

#include "base/printable.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/model_flags.h"
#include "cli/prompt_input.h"
#include "models/model.h"
#include "text/tokenizer/import.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8_stream.h"

namespace wayra::cli {
namespace {

struct TokenizeFlags {
  ModelFlags model;
  std::string prompt;
  bool has_prompt = false;  // it may be empty
  std::optional<std::string> file;
  bool from_stdin = false;
  std::optional<bool> escape;
  bool ids = false;
  bool no_bos = false;
  bool no_parse_special = false;
  bool show_count = false;
};

std::string read_input(const TokenizeFlags& flags) {
  if (!flags.has_prompt && !flags.file && !flags.from_stdin) throw CLI::RequiredError("-p, -f or --stdin");
  std::string text = flags.has_prompt ? flags.prompt : read_user_text(flags.file.value_or("-"));
  return flags.escape.value_or(flags.has_prompt) ? unescape(text) : text;
}

// A folder needs no weights here, and may be of any model family.
Metadata read_tokenizer_keys(const std::filesystem::path& path) {
  std::error_code unreadable;  // open_model_file says why
  if (!std::filesystem::is_directory(path, unreadable)) return open_model_file(path).metadata;
  Metadata metadata;
  import_tokenizer(path, 0, metadata);
  return metadata;
}

void tokenize(const TokenizeFlags& flags) {
  const std::string text = read_input(flags);
  const Tokenizer tokenizer(read_tokenizer_keys(flags.model.resolve()));
  const std::vector<TokenId> tokens =
      tokenizer.encode(text, {.add_special = !flags.no_bos, .parse_special = !flags.no_parse_special});
  if (flags.ids) {
    fmt::print("[{}]\n", fmt::join(tokens, ", "));
  } else {
    for (const TokenId token : tokens) {
      const std::string_view bytes = tokenizer.bytes(token);
      fmt::print("{:6} -> '{}'\n", token, is_valid_utf8(bytes) ? std::string(bytes) : printable(bytes));
    }
  }
  if (flags.show_count) fmt::print("Total number of tokens: {}\n", tokens.size());
}

}  // namespace

void add_tokenize(CLI::App& app) {
  const auto flags = std::make_shared<TokenizeFlags>();
  CLI::App& command = *app.add_subcommand("tokenize", "Turn text into token ids");
  flags->model.add_to(command);
  begin_group(command, "Text");
  auto* prompt = command.add_option("-p,--prompt", flags->prompt, "The text");
  auto* file =
      command.add_option("-f,--file", flags->file, "A file with the text")->type_name("FILE")->excludes(prompt);
  command.add_flag("--stdin", flags->from_stdin, "Read the text from standard input")->excludes(prompt)->excludes(file);
  command.add_flag("-e,--escape,!--no-escape", flags->escape, R"(Read \n, \t, \xHH ... in it (default: only in -p))");
  command.add_flag("--ids", flags->ids, "Print only the ids, as [1, 2, 3]");
  command.add_flag("--no-bos", flags->no_bos, "Add no token before or after the text");
  command.add_flag("--no-parse-special", flags->no_parse_special, "Treat the spellings of control tokens as text");
  command.add_flag("--show-count", flags->show_count, "Print the number of tokens at the end");
  command.add_flag("--log-disable")->group("");  // nothing is logged
  command.callback([flags, prompt] {
    flags->has_prompt = prompt->count() > 0;
    tokenize(*flags);
  });
}

}  // namespace wayra::cli
