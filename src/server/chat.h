#pragma once

#include <string>

#include "server/job.h"

namespace wayra::server {

// A conversation as OpenAI spells it and chat templates read it. Each dialect translates its own to this.
struct Chat {
  // Reads the template's variables from `body`. Throws an ApiError if the model has no template.
  Chat(const ServedModel& model, const Field& body);

  Json& add_message(const std::string& role, std::string content);
  void add_call(const std::string& id, const std::string& name, Json arguments);  // to the last message
  void add_tool(const Field& function, const Field& parameters);
  void read_openai_messages(const Field& field);
  void read_openai_tools(const Field& body);  // with tool_choice and parallel_tool_calls
  void require_function(const Field& name);
  void set_thinking(bool on) { variables["enable_thinking"] = on; }
  void read_effort(const Field& field);

  ChatTurn render(const Json* schema = nullptr) const;

  // Gives the job its prompt, and the grammar and syntax of its reply.
  void prepare(Job& job) const;

  Json messages = Json::array();
  Json tools = Json::array();
  Json variables = Json::object();
  ReplyOptions reply;
  bool add_generation_prompt = true;
  bool continue_assistant;

 private:
  bool continues() const;

  const ServedModel& model_;
};

// A string, or text parts, which are joined by newlines. Other parts, such as images, are refused.
std::string read_content(const Field& content);

}  // namespace wayra::server
