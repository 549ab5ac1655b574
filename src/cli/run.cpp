#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/chat.h"
#include "cli/chat_flags.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/engine_flags.h"
#include "cli/grammar_flags.h"
#include "cli/help.h"
#include "cli/llama_flags.h"
#include "cli/model_flags.h"
#include "cli/prompt_input.h"
#include "cli/reply_writer.h"
#include "cli/sampling_flags.h"
#include "cli/speculation_flags.h"

namespace wayra::cli {
namespace {

struct RunFlags {
  const CLI::App* command = nullptr;
  ModelFlags model;
  EngineFlags engine;
  SamplingFlags sampling;
  GrammarFlags grammar;
  SpeculationFlags speculation;
  TemplateFlags chat_template;
  ReplyOptions reply;
  std::string prompt, prompt_file, system_prompt, system_prompt_file;
  int context = 0;
  std::optional<bool> escape;
  bool raw = false;
  bool interactive = false;
  bool single_turn = false;

  bool has(const char* flag) const { return command->count(flag) > 0; }
  std::string unescaped(const std::string& text) const { return escape.value_or(true) ? unescape(text) : text; }
};

// Nothing if the user is to type it.
std::optional<std::string> first_message(const RunFlags& flags) {
  if (flags.has("-p")) return flags.unescaped(flags.prompt);
  if (flags.has("-f")) {
    std::string text = read_prompt_file(flags.prompt_file);
    require(!text.empty(), "{} is empty", flags.prompt_file);
    // The backslashes of code and of paths are text.
    return flags.escape.value_or(false) ? unescape(text) : text;
  }
  if (isatty(STDIN_FILENO) != 0) return std::nullopt;
  std::string piped = read_prompt_file("-");
  if (piped.empty()) throw CLI::ValidationError("there is no prompt: give -p or -f, pipe one in, or use a terminal");
  return piped;
}

ConversationOptions conversation_options(const RunFlags& flags, const Metadata& metadata) {
  ConversationOptions options = flags.chat_template.options(metadata);
  if (flags.raw) options.chat_template.reset();
  if (flags.has("--sys")) options.system_prompt = flags.system_prompt;
  if (flags.has("--sysf")) options.system_prompt = read_prompt_file(flags.system_prompt_file);
  return options;
}

ReplyOptions reply_options(const RunFlags& flags, const ModelFile& file) {
  ReplyOptions options = flags.reply;
  for (std::string& stop : options.stops) stop = flags.unescaped(stop);
  options.sampling = flags.sampling.options(file.metadata, describe_model(file).vocabulary);
  return options;
}

void warn_of_unread_input() {
  if (int bytes = 0; isatty(STDIN_FILENO) == 0 && ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0) {
    std::fputs("warning: stdin is not read beside -p or -f; to ask about piped text, put the question in -sys\n",
               stderr);
  }
}

void run(const RunFlags& flags) {
  const CacheTypes cache_types = flags.engine.cache_types();
  flags.engine.split();  // wrong usage is told before anything slow
  const std::optional<std::string> message = first_message(flags);
  const ModelFile file = open_model_file(flags.model.resolve());
  describe_model(file).require_decoder();
  ReplyOptions options = reply_options(flags, file);
  const Tokenizer tokenizer(file.metadata);
  ConversationOptions wording = conversation_options(flags, file.metadata);
  GrammarFlags::Rules rules = flags.grammar.rules();
  options.grammar = std::move(rules.gbnf);
  wording.schema = std::move(rules.schema);
  Conversation conversation(tokenizer, std::move(wording));

  ModelLoader loader(flags.engine.loader_options());
  const Speculation speculation = flags.speculation.load(tokenizer, loader);
  const EngineOptions wanted{.context = flags.context,
                             .cache_types = cache_types,
                             .deterministic = flags.engine.device_options.deterministic,
                             .speculation = speculation.options};
  const std::unique_ptr<Model> model = loader.load(file, wanted);
  Engine engine(*model, loader.device(), loader.fit(*model, wanted));
  ReplyWriter writer(engine, tokenizer, std::move(options));
  if (message && (!flags.interactive || isatty(STDIN_FILENO) == 0)) {
    if (flags.has("-p") || flags.has("-f")) warn_of_unread_input();
    answer(*message, conversation, writer);
  } else {
    chat(message, flags.single_turn, conversation, writer);
  }
}

void add_prompt_flags(CLI::App& command, RunFlags& flags) {
  begin_group(command, "Prompt");
  CLI::Option* prompt = command.add_option("-p,--prompt", flags.prompt, "Answer this and exit");
  command.add_option("-f,--file", flags.prompt_file, "A file that holds the prompt")
      ->type_name("FILE")
      ->excludes(prompt);
  command.add_flag("-e,--escape,!--no-escape", flags.escape,
                   R"(Read \n, \t, \xHH ... in -p, -r and -f (default: not in -f))");
  CLI::Option* raw = command.add_flag("--no-cnv,--no-conversation,--raw", flags.raw, "Apply no chat template");
  CLI::Option* system = command.add_option("--sys,--system-prompt", flags.system_prompt, "The system message");
  system->excludes(raw);
  command.add_option("--sysf,--system-prompt-file", flags.system_prompt_file, "A file that holds it")
      ->type_name("FILE")
      ->excludes(system, raw);
  command.add_flag("-i,--cnv,--interactive,--conversation", flags.interactive, "Go on chatting after -p or -f");
  command.add_flag("--st,--single-turn", flags.single_turn, "Leave the chat after one reply");
  flags.chat_template.add_to(command);
  raw->excludes("--chat-template")->excludes("--chat-template-file");
}

}  // namespace

void add_run(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("run", "Chat, or complete a prompt");
  command.alias("cli")->alias("chat");
  const auto flags = std::make_shared<RunFlags>();
  flags->command = &command;
  flags->model.add_to(command);
  add_prompt_flags(command, *flags);
  add_reply_flags(command, flags->reply, flags->context);
  flags->engine.add_to(command);
  flags->sampling.add_to(command);
  flags->grammar.add_to(command);
  flags->speculation.add_to(command);
  add_llama_flags(command);
  command.callback([flags] { run(*flags); });
}

}  // namespace wayra::cli
