// llama.cpp's own endpoints.

#include "server/chat.h"
#include "server/embeddings.h"
#include "server/presenter.h"
#include "text/utf8_stream.h"

namespace wayra::server {
namespace {

Json settings_of(const SamplingOptions& sampling, int max_tokens, const std::vector<std::string>& stops) {
  return {{"n_predict", max_tokens},
          {"seed", sampling.seed},
          {"temperature", sampling.temperature},
          {"top_k", sampling.top_k},
          {"top_p", sampling.top_p},
          {"min_p", sampling.min_p},
          {"typical_p", sampling.typical_p},
          {"repeat_last_n", sampling.repeat_last_n},
          {"repeat_penalty", sampling.repeat_penalty},
          {"presence_penalty", sampling.presence_penalty},
          {"frequency_penalty", sampling.frequency_penalty},
          {"stop", stops}};
}

class CompletionPresenter final : public Presenter {
 public:
  CompletionPresenter(const Call& call, const Job& job)
      : Presenter(call.model),
        settings_(settings_of(job.request.sampling, job.request.max_tokens, job.stops)),
        choices_per_prompt_(job.choices_per_prompt),
        has_logprobs_(job.request.top_logprobs.has_value()),
        has_tokens_(job.stream || call.body["return_tokens"].flag_or(false)),
        timings_per_token_(call.body["timings_per_token"].flag_or(false)) {
    for (const std::vector<TokenId>& prompt : job.prompts) prompts_.push_back(model.tokenizer.decode(prompt, true));
  }

  Json whole(const Generation& generation) override {
    Json results = Json::array();
    for (const Choice& choice : generation.choices()) {
      results.push_back(last(results.size(), choice, choice.text_of(Part::Kind::content), choice.tokens));
    }
    return results.size() == 1 ? results.front() : results;
  }

  std::string update(const Generation&, const Update& update) override {
    Json chunk = piece(update.index, update.choice, update.text_of(Part::Kind::content), update.tokens);
    if (timings_per_token_) chunk["timings"] = timings_of(update.choice.usage);
    const std::string event = data_event(chunk);
    return update.choice.ending ? event + data_event(last(update.index, update.choice, "", {})) : event;
  }

 private:
  Json piece(size_t index, const Choice& choice, const std::string& text,
             std::span<const GeneratedToken> tokens) const {
    Json ids = Json::array();
    for (const GeneratedToken& token : tokens.first(has_tokens_ ? tokens.size() : 0)) ids.push_back(token.id);
    Json json = {{"index", index},
                 {"content", text},
                 {"tokens", std::move(ids)},
                 {"stop", false},
                 {"tokens_predicted", choice.usage.generated_tokens},
                 {"tokens_evaluated", choice.usage.prompt_tokens}};
    if (has_logprobs_) json["completion_probabilities"] = logprobs_of(tokens, model.tokenizer);
    return json;
  }

  Json last(size_t index, const Choice& choice, const std::string& text, std::span<const GeneratedToken> tokens) const {
    const char* ending = choice.ending == Ending::stop_string ? "word" : "eos";
    Json json = piece(index, choice, text, tokens);
    json.update({{"stop", true},
                 {"model", model.name},
                 {"prompt", prompts_[index / choices_per_prompt_]},
                 {"generation_settings", settings_},
                 {"stop_type", choice.is_cut_off() ? "limit" : ending},
                 {"stopping_word", choice.stop_string},
                 {"truncated", choice.ending == Ending::context_full},
                 {"tokens_cached", choice.usage.cached_tokens},
                 {"timings", timings_of(choice.usage)}});
    json["generation_settings"]["seed"] = settings_["seed"].get<uint64_t>() + index % choices_per_prompt_;
    return json;
  }

  Json settings_;
  std::vector<std::string> prompts_;
  size_t choices_per_prompt_;
  bool has_logprobs_, has_tokens_, timings_per_token_;
};

}  // namespace

HttpResponse llama_completion(const Call& call) {
  Job job(call.model);
  job.read_settings(call.body);
  job.read_response_format(call.body["response_format"]);
  job.prompts = read_prompts(call.body["prompt"], call.model);
  return respond(call, job, std::make_shared<CompletionPresenter>(call, job));
}

HttpResponse llama_embedding(const Call& call) {
  const Embeddings embeddings = embed(call, call.body.first_of({"content", "input"}), true);
  const auto width = static_cast<std::ptrdiff_t>(embeddings.width);
  Json results = Json::array();
  for (const std::vector<float>& values : embeddings.values) {
    Json rows = Json::array();
    for (auto row = values.begin(); row != values.end(); row += width) rows.push_back(std::vector(row, row + width));
    results.push_back({{"index", results.size()}, {"embedding", std::move(rows)}});
  }
  return json_response(results);
}

HttpResponse llama_tokenize(const Call& call) {
  const Field& body = call.body;
  const EncodeOptions options{body["add_special"].flag_or(false), body["parse_special"].flag_or(true)};
  const bool with_pieces = body["with_pieces"].flag_or(false);
  const std::vector<TokenId> ids = call.model.tokenizer.encode(body["content"].text(), options);
  if (ids.size() > kMaxJsonValues) body["content"].refuse(fmt::format("has more than {} tokens", kMaxJsonValues));
  Json tokens = Json::array();
  for (const TokenId id : ids) {
    const std::string_view piece = call.model.tokenizer.bytes(id);
    tokens.push_back(with_pieces ? Json{{"id", id}, {"piece", is_valid_utf8(piece) ? Json(piece) : bytes_of(piece)}}
                                 : Json(id));
  }
  return json_response({{"tokens", std::move(tokens)}});
}

HttpResponse llama_detokenize(const Call& call) {
  return json_response({{"content", call.model.tokenizer.decode(read_tokens(call.body["tokens"], call.model), true)}});
}

HttpResponse llama_apply_template(const Call& call) {
  Chat chat(call.model, call.body);
  chat.read_openai_messages(call.body["messages"]);
  chat.read_openai_tools(call.body);
  const ChatTurn turn = chat.render();
  std::string prompt;
  for (const TextSpan& span : turn.prompt) prompt += span.text;
  return json_response({{"prompt", prompt}});
}

HttpResponse llama_props(const Call& call) {
  const ServedModel& model = call.model;
  Json settings = settings_of(model.defaults.sampling, model.defaults.max_tokens, model.defaults.stops);
  if (!model.defaults.fixed_seed) settings["seed"] = -1;
  return json_response({{"default_generation_settings", {{"n_ctx", model.context()}, {"params", settings}}},
                        {"total_slots", model.service != nullptr ? model.service->options().max_sequences : 1},
                        {"model_alias", model.name},
                        {"model_path", model.file.source},
                        {"modalities", {{"vision", false}, {"audio", false}}},
                        {"chat_template", model.chat_template},
                        {"bos_token", model.tokenizer.spelling(model.tokenizer.bos())},
                        {"eos_token", model.tokenizer.spelling(model.tokenizer.eos())},
                        {"build_info", "wayra " WAYRA_VERSION}});
}

}  // namespace wayra::server
