#include "cli/chat_flags.h"

#include "base/error.h"
#include "cli/prompt_input.h"

namespace wayra::cli {

void TemplateFlags::add_to(CLI::App& command) {
  command.add_option("--chat-template-file", file, "A Jinja template to use instead of the model's");
  command.add_option("--chat-template-kwargs", variables, "A JSON object of variables for the template");
  command.add_option("--rea,--reasoning", reasoning, "Sets the template's enable_thinking")
      ->check(CLI::IsMember({"on", "off", "auto"}));
}

ConversationOptions TemplateFlags::options(const Metadata& metadata) const {
  ConversationOptions options{.variables = variables};
  options.chat_template = file.empty() ? metadata.text("tokenizer.chat_template") : read_user_text(file);
  require(file.empty() || !options.chat_template->empty(), "{} is empty", file);
  if (reasoning != "auto") options.thinking = reasoning == "on";
  return options;
}

void add_reply_flags(CLI::App& command, ReplyOptions& reply, int& context) {
  command.add_option("-n,--predict,--n-predict", reply.max_tokens, "The most tokens in a reply (default: no limit)")
      ->check(CLI::Range(-2, kMaxCacheTokens));
  command.add_option("-c,--ctx-size", context, "Context in tokens (default: the model's, as far as memory allows)")
      ->check(CLI::Range(0, kMaxCacheTokens));
  // Not a list option, which would read "[END]" as a list.
  const auto add_stop = [&reply](const std::string& stop) { reply.stops.push_back(stop); };
  command.add_option_function<std::string>("-r,--reverse-prompt", add_stop, "Stop before this text; may be repeated")
      ->trigger_on_parse();
  command.add_flag("--ignore-eos", reply.ignore_eos, "Ban the tokens that end a reply");
  command.add_flag("--sp,--special", reply.show_control, "Print control tokens too");
}

}  // namespace wayra::cli
