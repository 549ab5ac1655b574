#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "text/prompt_text.h"

namespace wayra {

namespace jinja {
struct Template;
}

struct ChatOptions {
  bool add_generation_prompt = true;
  const nlohmann::ordered_json* tools = nullptr;      // an array of tool schemas
  const nlohmann::ordered_json* variables = nullptr;  // an object of further variables, such as enable_thinking
  std::function<std::chrono::system_clock::time_point()> clock = std::chrono::system_clock::now;  // for strftime_now
};

// A model's Jinja chat template, rendered as `transformers` renders it. Threads may share one.
class ChatTemplate {
 public:
  // Throws an Error naming the line if `source` does not parse.
  ChatTemplate(std::string_view source, std::string bos_token, std::string eos_token);

  // `messages` is an array such as [{"role": "user", "content": "Hi"}]. The template's own text, the two tokens and
  // the standard role names come out trusted, and nothing else does. Many templates write the BOS token themselves.
  PromptText render(const nlohmann::ordered_json& messages, const ChatOptions& options = {}) const;

 private:
  std::shared_ptr<const jinja::Template> template_;
  std::string bos_token_;
  std::string eos_token_;
};

}  // namespace wayra
