#include "server/job.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <random>

#include "server/missing_features.h"
#include "text/grammar/json_schema.h"

namespace wayra::server {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kMaxBiases = size_t{1} << 18;
constexpr float kBan = -std::numeric_limits<float>::infinity();

int last_token(const ServedModel& model) { return static_cast<int>(model.info.vocabulary) - 1; }

// Most arrays do, and then no item needs a name.
bool holds_only_ids(const Field& array, const ServedModel& model) {
  return std::ranges::all_of(array.json(), [&](const Json& item) {
    return item.is_number_unsigned() && std::cmp_less(item.get<uint64_t>(), model.info.vocabulary);
  });
}

std::vector<TokenId> read_prompt(const Field& field, const ServedModel& model) {
  if (field.is_text()) return model.tokenizer.encode(field.text());
  if (!field.required().is_array()) field.refuse("must be a string or an array of token ids");
  if (holds_only_ids(field, model)) return field.json().get<std::vector<TokenId>>();
  std::vector<TokenId> prompt;
  for (const Field& item : field.items()) {
    if (item.is_text()) {
      const std::vector<TokenId> part = model.tokenizer.encode(item.text(), {.add_special = prompt.empty()});
      prompt.insert(prompt.end(), part.begin(), part.end());
    } else {
      prompt.push_back(item.integer(0, last_token(model)));
    }
  }
  return prompt;
}

}  // namespace

Job::Job(const ServedModel& model)
    : stops(model.defaults.stops),
      ignore_eos(model.defaults.ignore_eos),
      grammar(model.defaults.grammar),
      model_(model) {
  if (model.service == nullptr) {
    throw ApiError(Status::not_implemented, "this model embeds or ranks text, and cannot generate any");
  }
  request.max_tokens = model.defaults.max_tokens;
  request.end_tokens = model.tokenizer.end_tokens();
  request.sampling = model.defaults.sampling;
  request.reuse_cache = model.defaults.reuse_cache;
  if (!model.defaults.fixed_seed) request.sampling.seed = std::random_device()();
}

void Job::read_settings(const Field& fields) {
  refuse_missing_features(fields);
  read_sampling(fields);
  read_logit_bias(fields["logit_bias"]);
  read_stops(fields["stop"]);
  read_limit(fields.first_of({"max_tokens", "max_completion_tokens", "n_predict"}));
  read_logprobs(false, fields["n_probs"]);
  ignore_eos = fields["ignore_eos"].flag_or(ignore_eos);
  request.reuse_cache = fields["cache_prompt"].flag_or(request.reuse_cache);
  stream = fields["stream"].flag_or(stream);
  if (const Field count = fields.first_of({"n", "n_cmpl"})) choices_per_prompt = count.integer(1, kMaxChoices);
  if (const Field given = fields["json_schema"]) ask_for_schema(given);
  if (const Field given = fields["grammar"]; given && !given.text().empty()) {
    constrain(given);
    grammar = given.text();
  }
}

void Job::read_sampling(const Field& fields) {
  SamplingOptions& sampling = request.sampling;
  if (const Field value = fields["temperature"]) sampling.temperature = value.number();
  if (const Field value = fields["top_k"]) sampling.top_k = value.integer(-1);
  if (const Field value = fields["top_p"]) sampling.top_p = value.number(0, 1);
  if (const Field value = fields["min_p"]) sampling.min_p = value.number(0, 1);
  if (const Field value = fields["typical_p"]) sampling.typical_p = value.number(0, 1);
  if (const Field value = fields["repeat_last_n"]) sampling.repeat_last_n = value.integer(-1);
  if (const Field value = fields["presence_penalty"]) sampling.presence_penalty = value.number();
  if (const Field value = fields["frequency_penalty"]) sampling.frequency_penalty = value.number();
  if (const Field value = fields.first_of({"repeat_penalty", "repetition_penalty"})) {
    sampling.repeat_penalty = value.number();
    if (sampling.repeat_penalty <= 0) value.refuse("must be above 0");
  }
  if (const Field value = fields["seed"]) {
    // llama.cpp's clients send -1, as 64 or 32 bits, for a random one.
    const uint64_t seed = value.bits();
    sampling.seed = seed == UINT64_MAX || seed == UINT32_MAX ? std::random_device()() : seed;
  }
}

// {"15043": 1.5} or [[15043, 1.5], ["Hello", false]]: a text stands for each of its tokens, and false bans.
void Job::read_logit_bias(const Field& field) {
  std::vector<LogitBias>& biases = request.sampling.logit_bias;
  const auto add = [&](const std::vector<TokenId>& tokens, const Field& amount) {
    const float bias = amount.is(false) ? kBan : amount.number();
    for (const TokenId token : tokens) biases.push_back({token, bias});
    if (biases.size() > kMaxBiases) field.refuse(fmt::format("names more than the limit of {} tokens", kMaxBiases));
  };
  const auto spelled = [&](const std::string& text) { return model_.tokenizer.encode(text, {false, false}); };
  if (field) biases.clear();
  if (field.is_array()) {
    for (const Field& entry : field.items()) {
      const std::vector<Field> pair = entry.items();
      if (pair.size() != 2) entry.refuse("must be a token and its bias");
      add(pair[0].is_text() ? spelled(pair[0].text()) : std::vector{pair[0].integer(0, last_token(model_))}, pair[1]);
    }
    return;
  }
  for (const auto& [key, amount] : field.members()) {
    TokenId token = -1;
    const bool is_id = std::from_chars(key.data(), key.data() + key.size(), token).ptr == key.data() + key.size();
    if (is_id && (token < 0 || token > last_token(model_))) amount.refuse("is not a token of the vocabulary");
    add(is_id ? std::vector{token} : spelled(key), amount);
  }
}

void Job::read_stops(const Field& field) {
  if (field.is_empty()) return;
  stops.clear();
  for (const Field& stop : field.is_text() ? std::vector{field} : field.items()) {
    if (stop.text().size() > kMaxStopBytes) stop.refuse(fmt::format("is longer than {} bytes", kMaxStopBytes));
    stops.push_back(stop.text());
  }
  if (stops.size() > kMaxStops) field.refuse(fmt::format("has more than the limit of {} strings", kMaxStops));
}

void Job::read_limit(const Field& field) {
  if (field && field.integer(-2) >= 0) request.max_tokens = field.integer(0);
}

void Job::read_logprobs(bool wanted, const Field& alternatives) {
  const int count = alternatives ? alternatives.integer(0, kMaxTopLogprobs) : 0;
  if (wanted || count > 0) request.top_logprobs = count;
}

void Job::read_response_format(const Field& field) {
  if (field.is_empty() || field["type"].one_of({"text", "json_object", "json_schema"}) == "text") return;
  const Field given = field["json_schema"] ? field["json_schema"]["schema"] : field["schema"];
  if (given || field["type"].is("json_schema")) {
    ask_for_schema(given);
  } else {
    ask_for_any_object(field);
  }
}

void Job::ask_for_any_object(const Field& asked_by) {
  static const Json kAnyObject = {{"type", "object"}};
  constrain(asked_by);
  schema = &kAnyObject;
}

void Job::ask_for_schema(const Field& field) {
  constrain(field);
  schema = &field.object();
}

std::string Job::grammar_of_schema() const {
  try {
    return schema == nullptr ? "" : json_schema_to_gbnf(*schema);
  } catch (const Error& error) {
    constrained_by.refuse(fmt::format("cannot be used: {}", error.what()));
  }
}

void Job::constrain(const Field& field) {
  if (constrained_by) field.refuse("cannot be combined with another grammar or schema");
  constrained_by = field;
  grammar.clear();
}

std::vector<TokenId> read_tokens(const Field& field, const ServedModel& model) {
  std::vector<TokenId> tokens;
  for (const Field& item : field.required().items()) tokens.push_back(item.integer(0, last_token(model)));
  return tokens;
}

std::vector<std::vector<TokenId>> read_prompts(const Field& field, const ServedModel& model) {
  const bool several = field.is_array() && !field.is_empty() &&
                       std::ranges::none_of(field.json(), [](const Json& item) { return item.is_number(); });
  if (several && field.json().size() > kMaxChoices) field.refuse(fmt::format("has more than {} prompts", kMaxChoices));
  std::vector<std::vector<TokenId>> prompts;
  for (const Field& item : several ? field.items() : std::vector{field}) {
    prompts.push_back(read_prompt(item, model));
    if (prompts.back().empty()) item.refuse("has no tokens");
  }
  return prompts;
}

}  // namespace wayra::server
