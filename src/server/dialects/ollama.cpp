// Ollama's endpoints for running a model. Those that manage models are left out.

#include <fmt/chrono.h>

#include <deque>
#include <variant>

#include "models/quantize_mix.h"
#include "server/chat.h"
#include "server/embeddings.h"
#include "server/missing_features.h"
#include "server/presenter.h"

namespace wayra::server {
namespace {

// Clients choose features by it, so this is the version of Ollama whose API is spoken.
constexpr const char* kApiVersion = "0.12.11";

std::string date_of(std::time_t time) { return fmt::format("{:%FT%TZ}", fmt::gmtime(time)); }

int64_t nanoseconds(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

Job read_job(const Call& call) {
  const Field& body = call.body;
  Job job(call.model);
  refuse_missing_features(body);
  job.read_settings(body["options"]);
  job.read_limit(body["options"]["num_predict"]);
  job.read_logprobs(body["logprobs"].flag_or(false), body["top_logprobs"]);
  job.stream = body["stream"].flag_or(true);
  require_one_choice(job);
  const Field format = body["format"];
  if (format.is_object()) {
    job.ask_for_schema(format);
  } else if (format && !format.one_of({"json", ""}).empty()) {
    job.ask_for_any_object(format);
  }
  return job;
}

Chat start_chat(const Call& call) {
  Chat chat(call.model, call.body);
  const Field think = call.body["think"];
  if (think.is_text()) {
    chat.read_effort(think);
  } else if (think) {
    chat.set_thinking(think.flag_or(true));
  }
  return chat;
}

// Calls need not have ids here, but templates match results by them. Results come in the order of their calls.
void read_messages(const Field& messages, Chat& chat) {
  std::deque<std::string> unanswered;
  int calls = 0;
  for (const Field& given : messages.items()) {
    if (!given["images"].is_empty()) given["images"].refuse_as_missing_feature();
    Json& message = chat.add_message(given["role"].text(), given["content"].text_or(""));
    if (const Field thinking = given["thinking"]) message["reasoning_content"] = thinking.text();
    if (const Field name = given["tool_name"]) message["name"] = name.text();
    if (!given["role"].is("tool")) unanswered.clear();
    if (!unanswered.empty()) {
      message["tool_call_id"] = given["tool_call_id"].text_or(unanswered.front());
      unanswered.pop_front();
    }
    for (const Field& call : given["tool_calls"].items()) {
      unanswered.push_back(call["id"].text_or(fmt::format("call{:05}", calls++)));
      const Field arguments = call["function"]["arguments"];
      chat.add_call(unanswered.back(), call["function"]["name"].text(), arguments ? arguments.json() : Json::object());
    }
  }
}

class LinePresenter final : public Presenter {
 public:
  LinePresenter(const ServedModel& served, bool is_chat) : Presenter(served), is_chat_(is_chat) {}

  // What a request with nothing to answer gets: clients send one to have the model loaded.
  HttpResponse loaded() const {
    Json json = line("", "", {});
    json.update({{"done", true}, {"done_reason", "load"}});
    return json_response(json);
  }

  Json whole(const Generation& generation) override {
    const Choice& choice = generation.choices().front();
    Json json = line(choice.text_of(Part::Kind::content), choice.text_of(Part::Kind::reasoning), choice.tokens);
    add_calls(json, choice);
    add_ending(json, choice);
    return json;
  }

  // A call's arguments are an object, so calls come whole, before the last line.
  std::string update(const Generation&, const Update& update) override {
    const Choice& choice = update.choice;
    const std::string content = update.text_of(Part::Kind::content), reasoning = update.text_of(Part::Kind::reasoning);
    Json json = line(content, reasoning, update.tokens);
    const bool has_calls = choice.ending && choice.calls > 0;
    if (has_calls) add_calls(json, choice);
    const bool has_news = !content.empty() || !reasoning.empty() || has_calls || json.contains("logprobs");
    std::string lines = has_news ? dump(json) + "\n" : "";
    if (!choice.ending) return lines;
    json = line("", "", {});
    add_ending(json, choice);
    return lines + dump(json) + "\n";
  }

  std::string failure(const ApiError& error) override { return dump(ollama_error(error)) + "\n"; }
  const char* stream_type() const override { return "application/x-ndjson"; }

 private:
  Json line(const std::string& content, const std::string& reasoning, std::span<const GeneratedToken> tokens) const {
    Json json = {{"model", model.name}, {"created_at", date_}, {"done", false}};
    if (is_chat_) json["message"] = {{"role", "assistant"}};
    Json& texts = is_chat_ ? json["message"] : json;
    texts[is_chat_ ? "content" : "response"] = content;
    if (!reasoning.empty()) texts["thinking"] = reasoning;
    if (Json entries = logprobs_of(tokens, model.tokenizer); !entries.empty()) json["logprobs"] = std::move(entries);
    return json;
  }

  static void add_calls(Json& json, const Choice& choice) {
    for (const Part& part : choice.parts) {
      if (part.kind != Part::Kind::call) continue;
      Json& message = json["message"];
      if (std::optional<Json> arguments = parse_object(part.text)) {
        const Json function = {{"index", part.call_index}, {"name", part.function}, {"arguments", *arguments}};
        message["tool_calls"].push_back({{"id", part.id}, {"function", function}});
      } else {
        message["content"].get_ref<std::string&>() += part.function + part.text;  // cut off, but not lost
      }
    }
  }

  static void add_ending(Json& json, const Choice& choice) {
    const Usage& usage = choice.usage;
    json.update({{"done", true},
                 {"done_reason", choice.is_cut_off() ? "length" : "stop"},
                 {"total_duration", nanoseconds(usage.queue_seconds + usage.prompt_seconds + usage.generation_seconds)},
                 {"load_duration", 0},
                 {"prompt_eval_count", usage.prompt_tokens},
                 {"prompt_eval_duration", nanoseconds(usage.prompt_seconds)},
                 {"eval_count", usage.generated_tokens},
                 {"eval_duration", nanoseconds(usage.generation_seconds)}});
  }

  bool is_chat_;
  std::string date_ = date_of(created);
};

std::string quantization_of(const Metadata& metadata) {
  try {
    return std::string(find_mix(std::to_string(metadata.integer("general.file_type").value_or(-1))).name);
  } catch (const Error&) {
    return "unknown";
  }
}

Json details_of(const ServedModel& model) {
  const double millions = static_cast<double>(model.parameters()) / 1e6;
  return {
      {"parent_model", ""},
      {"format", "gguf"},
      {"family", model.info.architecture},
      {"families", Json::array({model.info.architecture})},
      {"parameter_size", millions < 1000 ? fmt::format("{:.0f}M", millions) : fmt::format("{:.1f}B", millions / 1000)},
      {"quantization_level", quantization_of(model.file.metadata)}};
}

}  // namespace

HttpResponse ollama_chat(const Call& call) {
  Job job = read_job(call);
  const auto presenter = std::make_shared<LinePresenter>(call.model, true);
  if (call.body["messages"].is_empty()) return presenter->loaded();
  Chat chat = start_chat(call);
  read_messages(call.body["messages"], chat);
  chat.read_openai_tools(call.body);
  chat.prepare(job);
  return respond(call, job, presenter);
}

HttpResponse ollama_generate(const Call& call) {
  Job job = read_job(call);
  const auto presenter = std::make_shared<LinePresenter>(call.model, false);
  const Field prompt = call.body["prompt"], system = call.body["system"];
  if (prompt.is_empty()) return presenter->loaded();
  if (call.body["raw"].flag_or(false) || !call.model.chat) {
    if (!system.is_empty()) system.refuse("needs a chat template, which this prompt does not go through");
    job.prompts = {call.model.tokenizer.encode(prompt.text())};
  } else {
    Chat chat = start_chat(call);
    if (!system.is_empty()) chat.add_message("system", system.text());
    chat.add_message("user", prompt.text());
    chat.prepare(job);
  }
  return respond(call, job, presenter);
}

HttpResponse ollama_embed(const Call& call) {
  const Embeddings embeddings = embed(call, call.body["input"]);
  return json_response(
      {{"model", call.model.name}, {"embeddings", embeddings.values}, {"prompt_eval_count", embeddings.tokens}});
}

HttpResponse ollama_embeddings(const Call& call) {
  const Field prompt = call.body["prompt"];
  if (prompt.is_array()) prompt.refuse("must be one string");
  return json_response({{"embedding", embed(call, prompt).values.front()}});
}

HttpResponse ollama_version(const Call&) { return json_response({{"version", kApiVersion}}); }

HttpResponse ollama_tags(const Call& call) {
  const ServedModel& model = call.model;
  const Json entry = {{"name", model.name},    {"model", model.name}, {"modified_at", date_of(model.loaded_at)},
                      {"size", model.bytes()}, {"digest", ""},        {"details", details_of(model)}};
  return json_response({{"models", Json::array({entry})}});
}

HttpResponse ollama_show(const Call& call) {
  const ServedModel& model = call.model;
  Json::object_t facts;
  for (const auto& [key, value] : model.file.metadata.entries()) {
    const auto add = [&, &name = key]<class T>(const T& scalar) {
      if constexpr (!kIsArray<T>) facts.emplace_back(name, scalar);
    };
    std::visit(add, value);
  }
  facts["general.parameter_count"] = model.parameters();
  // Clients size their prompts by it.
  facts[model.info.architecture + ".context_length"] = model.context();
  Json capabilities = Json::array({model.service != nullptr ? "completion" : "embedding"});
  if (model.chat) capabilities.push_back("tools");
  if (model.chat && model.chat->has_reasoning()) capabilities.push_back("thinking");
  return json_response({{"template", model.chat_template},
                        {"details", details_of(model)},
                        {"model_info", std::move(facts)},
                        {"capabilities", std::move(capabilities)},
                        {"modified_at", date_of(model.loaded_at)}});
}

Json ollama_error(const ApiError& error) { return {{"error", error.what()}}; }

}  // namespace wayra::server
