// Renders chat templates for the tests that compare them with transformers. Reads a request from each line of stdin,
// and answers each with a line: {"spans": [[text, trusted], ...]} or {"error": message}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat_template.h"

namespace {

using Json = nlohmann::ordered_json;

Json answer(const Json& request) {
  const auto text = [&](const char* field) { return request.at(field).get<std::string>(); };
  const std::time_t now = request.at("now");
  const wayra::ChatOptions options{
      .add_generation_prompt = request.at("add_generation_prompt"),
      .tools = &request.at("tools"),
      .variables = &request.at("variables"),
      .clock = [now] { return std::chrono::system_clock::from_time_t(now); },
  };
  try {
    const wayra::ChatTemplate chat(text("source"), text("bos_token"), text("eos_token"));
    Json spans = Json::array();
    for (const wayra::TextSpan& span : chat.render(request.at("messages"), options)) {
      spans.push_back(Json::array({span.text, span.trusted}));
    }
    return {{"spans", spans}};
  } catch (const wayra::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(Json::parse(line)).dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
