// /v1/chat/completions, /v1/completions and /v1/models.

#include "server/chat.h"
#include "server/presenter.h"
#include "text/utf8_stream.h"

namespace wayra::server {
namespace {

Json finish_reason(const Choice& choice) {
  if (!choice.ending) return nullptr;
  if (choice.is_cut_off()) return "length";
  return choice.calls > 0 ? "tool_calls" : "stop";
}

// What chat and text completions share: a list of choices, whole or in chunks.
class ChoicesPresenter : public Presenter {
 public:
  ChoicesPresenter(const Call& call, const Job& job, const char* prefix, const char* whole_name, const char* chunk_name)
      : Presenter(call.model),
        full_id_(prefix + id),
        whole_name_(whole_name),
        chunk_name_(chunk_name),
        has_logprobs_(job.request.top_logprobs.has_value()),
        usage_apart_(call.body["stream_options"]["include_usage"].flag_or(false)),
        timings_per_token_(call.body["timings_per_token"].flag_or(false)) {}

  Json whole(const Generation& generation) final {
    Json body = envelope(whole_name_);
    for (const Choice& choice : generation.choices()) {
      const size_t index = body["choices"].size();
      add_choice(body, whole_choice(choice), index, choice.tokens, finish_reason(choice));
    }
    add_usage(body, generation);
    return body;
  }

  std::string update(const Generation& generation, const Update& update) final {
    std::string events = update.is_first ? opening(update) : "";
    if (!update.deltas.empty() || (has_logprobs_ && !update.tokens.empty())) {
      Json more = chunk(chunk_choice(update), update.index, update.tokens);
      if (timings_per_token_) more["timings"] = timings_of(generation.usage());
      events += data_event(more);
    }
    if (!update.choice.ending) return events;
    Json last = chunk(chunk_choice({update.index, update.choice}), update.index, {}, finish_reason(update.choice));
    if (!generation.done()) return events + data_event(last);
    if (usage_apart_) events += data_event(std::exchange(last, envelope(chunk_name_)));
    add_usage(last, generation);
    return events + data_event(last) + "data: [DONE]\n\n";
  }

 protected:
  Json chunk(Json choice, size_t index, std::span<const GeneratedToken> tokens = {}, Json reason = nullptr) {
    Json body = envelope(chunk_name_);
    add_choice(body, std::move(choice), index, tokens, std::move(reason));
    return body;
  }

 private:
  virtual std::string opening(const Update&) { return ""; }
  virtual Json whole_choice(const Choice& choice) = 0;
  virtual Json chunk_choice(const Update& update) = 0;
  virtual Json logprobs(size_t index, std::span<const GeneratedToken> tokens) = 0;

  Json envelope(const char* name) const {
    return {
        {"id", full_id_}, {"object", name}, {"created", created}, {"model", model.name}, {"choices", Json::array()}};
  }

  void add_choice(Json& body, Json choice, size_t index, std::span<const GeneratedToken> tokens, Json reason) {
    choice["index"] = index;
    choice["logprobs"] = has_logprobs_ ? logprobs(index, tokens) : nullptr;
    choice["finish_reason"] = std::move(reason);
    body["choices"].push_back(std::move(choice));
  }

  static void add_usage(Json& body, const Generation& generation) {
    const Usage usage = generation.usage();
    body["usage"] = {{"prompt_tokens", usage.prompt_tokens},
                     {"completion_tokens", usage.generated_tokens},
                     {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
                     {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
    body["timings"] = timings_of(usage);
  }

  std::string full_id_;
  const char* whole_name_;
  const char* chunk_name_;
  bool has_logprobs_, usage_apart_, timings_per_token_;
};

class ChatPresenter final : public ChoicesPresenter {
 public:
  ChatPresenter(const Call& call, const Job& job)
      : ChoicesPresenter(call, job, "chatcmpl-", "chat.completion", "chat.completion.chunk") {}

 private:
  static Json call_of(const Part& part, const std::string& arguments) {
    return {{"id", part.id}, {"type", "function"}, {"function", {{"name", part.function}, {"arguments", arguments}}}};
  }

  static void append(Json& text, const std::string& more) {
    text = text.is_string() ? text.get_ref<const std::string&>() + more : more;
  }

  // With no token in it, since OpenAI's client counts the first chunk's log probabilities twice.
  std::string opening(const Update& update) override {
    return data_event(chunk({{"delta", {{"role", "assistant"}, {"content", ""}}}}, update.index));
  }

  Json whole_choice(const Choice& choice) override {
    const std::string content = choice.text_of(Part::Kind::content);
    Json message = {{"role", "assistant"}, {"content", content.empty() && choice.calls > 0 ? Json() : Json(content)}};
    const std::string reasoning = choice.text_of(Part::Kind::reasoning);
    if (!reasoning.empty()) message["reasoning_content"] = reasoning;
    for (const Part& part : choice.parts) {
      if (part.kind == Part::Kind::call) message["tool_calls"].push_back(call_of(part, part.text));
    }
    return {{"message", std::move(message)}};
  }

  Json chunk_choice(const Update& update) override {
    Json delta = Json::object();
    for (const auto& [index, opens, text] : update.deltas) {
      const Part& part = update.choice.parts[index];
      if (part.kind != Part::Kind::call) {
        append(delta[part.kind == Part::Kind::content ? "content" : "reasoning_content"], text);
        continue;
      }
      // A chunk names a call once.
      Json& calls = delta["tool_calls"];
      if (opens || calls.empty()) calls.push_back(opens ? call_of(part, "") : Json::object());
      calls.back()["index"] = part.call_index;
      append(calls.back()["function"]["arguments"], text);
    }
    return {{"delta", std::move(delta)}};
  }

  Json logprobs(size_t, std::span<const GeneratedToken> tokens) override {
    return {{"content", logprobs_of(tokens, model.tokenizer)}};
  }
};

class TextPresenter final : public ChoicesPresenter {
 public:
  TextPresenter(const Call& call, const Job& job)
      : ChoicesPresenter(call, job, "cmpl-", "text_completion", "text_completion") {}

 private:
  Json whole_choice(const Choice& choice) override { return {{"text", choice.text_of(Part::Kind::content)}}; }
  Json chunk_choice(const Update& update) override { return {{"text", update.text_of(Part::Kind::content)}}; }

  // OpenAI's columns, and beside them the list that llama.cpp gives.
  Json logprobs(size_t index, std::span<const GeneratedToken> tokens) override {
    Json texts = Json::array(), chosen = texts, tops = texts, offsets = texts;
    Json entries = logprobs_of(tokens, model.tokenizer);
    for (Json& entry : entries) {
      const std::string& text = entry["token"].get_ref<const std::string&>();
      texts.push_back(text);
      chosen.push_back(entry["logprob"]);
      offsets.push_back(characters_[index]);
      characters_[index] += std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
      Json& top = tops.emplace_back(Json::object());
      for (Json& other : entry["top_logprobs"]) {
        const std::string key = to_valid_utf8(other["token"].get_ref<const std::string&>());
        if (!top.contains(key)) top[key] = other["logprob"];
      }
    }
    return {{"tokens", std::move(texts)},
            {"token_logprobs", std::move(chosen)},
            {"top_logprobs", std::move(tops)},
            {"text_offset", std::move(offsets)},
            {"content", std::move(entries)}};
  }

  std::array<int64_t, kMaxChoices> characters_{};
};

}  // namespace

HttpResponse openai_chat(const Call& call) {
  const Field& body = call.body;
  Job job(call.model);
  job.read_settings(body);
  job.read_response_format(body["response_format"]);
  job.read_logprobs(body["logprobs"].flag_or(false), body["top_logprobs"]);
  Chat chat(call.model, body);
  chat.read_openai_messages(body["messages"]);
  chat.read_openai_tools(body);
  chat.prepare(job);
  return respond(call, job, std::make_shared<ChatPresenter>(call, job));
}

HttpResponse openai_completions(const Call& call) {
  const Field& body = call.body;
  Job job(call.model);
  job.read_settings(body);
  job.read_response_format(body["response_format"]);
  if (const Field count = body["logprobs"]; count && !count.is(false)) job.read_logprobs(true, count);
  job.prompts = read_prompts(body["prompt"], call.model);
  return respond(call, job, std::make_shared<TextPresenter>(call, job));
}

namespace {

Json entry_of(const ServedModel& model) {
  const Json facts = {{"n_vocab", model.info.vocabulary},
                      {"n_ctx", model.context()},
                      {"n_ctx_train", model.info.trained_context},
                      {"n_params", model.parameters()},
                      {"size", model.bytes()}};
  return {
      {"id", model.name}, {"object", "model"}, {"created", model.loaded_at}, {"owned_by", "wayra"}, {"meta", facts}};
}

}  // namespace

HttpResponse openai_models(const Call& call) {
  return json_response({{"object", "list"}, {"data", Json::array({entry_of(call.model)})}});
}

// Under any name, as every request's "model" is.
HttpResponse openai_model(const Call& call) { return json_response(entry_of(call.model)); }

Json openai_error(const ApiError& error) {
  Json fields = {{"code", static_cast<int>(error.status)}, {"message", error.what()}, {"type", error.type()}};
  if (!error.field.empty()) fields["param"] = error.field;
  if (error.overflow) {
    fields["n_prompt_tokens"] = error.overflow->prompt_tokens;
    fields["n_ctx"] = error.overflow->context;
  }
  return {{"error", std::move(fields)}};
}

}  // namespace wayra::server
