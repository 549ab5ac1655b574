#include "cli/chat_flags.h"

#include "base/error.h"
#include "cli/help.h"
#include "cli/prompt_input.h"

namespace wayra::cli {
namespace {

constexpr const char* kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// llama.cpp also takes the name of a template, which would otherwise become the whole prompt.
std::string check_template(const std::string& source) {
  if (source == "chatml" || source.find("{{") != std::string::npos) return "";
  return "takes chatml or Jinja text, not '" + source + "'; leave it out for the model's own template";
}

}  // namespace

void TemplateFlags::add_to(CLI::App& command) {
  begin_group(command, "Chat template");
  CLI::Option* text = command.add_option("--chat-template", source, "Jinja text, or chatml, in place of the model's");
  text->check(check_template);
  command.add_option("--chat-template-file", file, "A file that holds it")->type_name("FILE")->excludes(text);
  command.add_option("--chat-template-kwargs", variables, "An object of variables for the template")->type_name("JSON");
  command.add_option("--rea,--reasoning", reasoning, "Sets its enable_thinking")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  command.add_option("--reasoning-effort", effort, "Sets its reasoning_effort: low, medium, high ...");
  command.add_option("--reasoning-format", reasoning_format, "none leaves reasoning in the reply, with its markers")
      ->check(CLI::IsMember({"auto", "deepseek", "none"}));
}

ConversationOptions TemplateFlags::options(const Metadata& metadata) const {
  ConversationOptions options{.variables = variables, .split_reasoning = reasoning_format != "none"};
  options.chat_template = file.empty() ? metadata.text("tokenizer.chat_template") : read_user_text(file);
  require(file.empty() || !options.chat_template->empty(), "{} is empty", file);
  if (!source.empty()) options.chat_template = source == "chatml" ? kChatMl : source;
  if (reasoning != "auto") options.thinking = reasoning == "on";
  if (effort != "default") options.effort = effort;
  return options;
}

void add_reply_flags(CLI::App& command, ReplyOptions& reply, int& context) {
  begin_group(command, "Reply");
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
