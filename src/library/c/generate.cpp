#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <nlohmann/json.hpp>
#include <random>

#include "engine/suggested_sampling.h"
#include "library/c/loaded_model.h"
#include "text/reply_text.h"

namespace wayra::c {
namespace {

constexpr size_t kFirstSamplingSize = offsetof(wayra_sampling, ignore_eos) + sizeof(int32_t);
constexpr size_t kFirstOptionsSize = offsetof(wayra_generate_options, canceller) + sizeof(void*);
constexpr size_t kFirstMessageSize = offsetof(wayra_message, content) + sizeof(void*);

// How long a canceller can go unnoticed while no token comes.
constexpr std::chrono::milliseconds kCancelPoll{10};

wayra_sampling default_sampling(const wayra_model& model) {
  SamplingOptions options;
  take_suggested_sampling(model.file.metadata, options);
  return {.size = sizeof(wayra_sampling),
          .seed = -1,
          .temperature = options.temperature,
          .top_k = options.top_k,
          .top_p = options.top_p,
          .min_p = options.min_p,
          .typical_p = options.typical_p,
          .repeat_last_n = options.repeat_last_n,
          .repeat_penalty = options.repeat_penalty,
          .presence_penalty = options.presence_penalty,
          .frequency_penalty = options.frequency_penalty};
}

SamplingOptions sampling_options(const wayra_model& model, const wayra_sampling* given) {
  wayra_sampling sampling = default_sampling(model);
  if (given != nullptr) read_struct(given, kFirstSamplingSize, &sampling, sizeof sampling, "sampling");
  SamplingOptions options{.repeat_last_n = sampling.repeat_last_n,
                          .repeat_penalty = sampling.repeat_penalty,
                          .frequency_penalty = sampling.frequency_penalty,
                          .presence_penalty = sampling.presence_penalty,
                          .top_k = sampling.top_k,
                          .typical_p = sampling.typical_p,
                          .top_p = sampling.top_p,
                          .min_p = sampling.min_p,
                          .temperature = sampling.temperature,
                          .seed = sampling.seed == -1 ? std::random_device()() : static_cast<uint64_t>(sampling.seed)};
  if (sampling.ignore_eos != 0) options.ban(model.tokenizer.end_tokens());
  return options;
}

Stream submit(wayra_model& model, std::vector<TokenId> prompt, const wayra_generate_options& options) {
  check(options.max_tokens >= 0, WAYRA_INVALID_ARGUMENT, "`max_tokens` is {}; 0 sets no limit", options.max_tokens);
  const int limit =
      options.max_tokens == 0 ? -1 : static_cast<int>(std::min<int64_t>(options.max_tokens, kMaxCacheTokens));
  Request request{std::move(prompt), limit, model.tokenizer.end_tokens(), sampling_options(model, options.sampling)};
  try {
    return model.service->submit(std::move(request));
  } catch (const PromptTooLong&) {
    throw;
  } catch (const Unavailable&) {
    throw;
  } catch (const Error& error) {
    throw Refusal(WAYRA_INVALID_ARGUMENT, error.what());
  }
}

std::vector<std::string> stops_of(const wayra_generate_options& options) {
  std::vector<std::string> stops;
  stops.reserve(options.stop_count);
  for (size_t index = 0; index < options.stop_count; ++index) {
    stops.emplace_back(non_null(non_null(options.stops, "`stops`")[index], "a stop text"));
  }
  return stops;
}

wayra_finish finish_of(Finish finish) {
  if (finish == Finish::length) return WAYRA_FINISH_MAX_TOKENS;
  return finish == Finish::context_full ? WAYRA_FINISH_CONTEXT_FULL : WAYRA_FINISH_END;
}

struct Prompt {
  std::vector<TokenId> tokens;
  std::shared_ptr<const ReplySyntax> syntax;  // of the reply; none if all of it is text
};

// Reads one reply on the caller's thread. The engine's thread meanwhile keeps a step queued, however slow a callback
// is.
class ReplyReader {
 public:
  ReplyReader(wayra_model& model, Prompt prompt, const wayra_generate_options& options)
      : tokenizer_(model.tokenizer),
        options_(options),
        pieces_(stops_of(options)),
        parser_(prompt.syntax),
        stream_(submit(model, std::move(prompt.tokens), options)) {}

  void read_all() {
    while (wants_more()) {
      for (const Event& event : stream_.read(kCancelPoll)) {
        if (wants_more()) take(event);
      }
    }
    stream_.cancel();
  }

  // One block, with the texts after the struct.
  wayra_reply* result() const {
    char* block = static_cast<char*>(allocate(sizeof(wayra_reply) + text_.size() + reasoning_.size() + 2));
    char* text = block + sizeof(wayra_reply);
    std::memcpy(text, text_.c_str(), text_.size() + 1);
    char* reasoning = text + text_.size() + 1;
    std::memcpy(reasoning, reasoning_.c_str(), reasoning_.size() + 1);
    const Usage& usage = stream_.usage();
    return new (block) wayra_reply{.text = text,
                                   .length = text_.size(),
                                   .finish = *finish_,
                                   .prompt_tokens = usage.prompt_tokens,
                                   .cached_tokens = usage.cached_tokens,
                                   .generated_tokens = tokens_,
                                   .reasoning = reasoning,
                                   .reasoning_length = reasoning_.size()};
  }

 private:
  bool wants_more() {
    if (!finish_ && (declined_ || is_cancelled(options_.canceller))) finish_ = WAYRA_FINISH_CANCELLED;
    return !finish_;
  }

  void take(const Event& event) {
    require(event.finish != Finish::failed, "{}", event.error);
    std::string piece;
    if (event.token) {
      ++tokens_;
      const std::string_view bytes = tokenizer_.bytes(*event.token);
      const bool hidden = tokenizer_.is_control(*event.token) && !parser_.reads_control(bytes);
      if (!hidden && event.finish != Finish::end_token) piece = pieces_.push(bytes);
    }
    if (event.finish) {
      piece += pieces_.finish();
      finish_ = finish_of(*event.finish);
    }
    if (pieces_.stop()) finish_ = WAYRA_FINISH_STOP;
    const bool is_last = finish_.has_value();
    deliver(parser_.push(piece));
    if (is_last) deliver(parser_.finish());
  }

  // With no tools there are no calls.
  void deliver(const std::vector<ReplyDelta>& deltas) {
    for (const auto& [kind, piece] : deltas) {
      if (declined_ || piece.empty()) continue;
      const bool is_reasoning = kind == ReplyDelta::Kind::reasoning;
      (is_reasoning ? reasoning_ : text_) += piece;
      const auto callback = is_reasoning ? options_.on_reasoning : options_.on_text;
      declined_ = callback != nullptr && callback(piece.c_str(), piece.size(), options_.user) != 0;
    }
  }

  const Tokenizer& tokenizer_;
  wayra_generate_options options_;
  ReplyText pieces_;
  ReplyParser parser_;
  Stream stream_;
  std::string text_, reasoning_;
  bool declined_ = false;  // by a callback
  int32_t tokens_ = 0;
  std::optional<wayra_finish> finish_;
};

Prompt chat_prompt(const wayra_model& model, const wayra_message* given, size_t count) {
  check(model.chat.has_value(), WAYRA_UNSUPPORTED, "this model can only continue a prompt: {}", model.why_no_chat);
  check(count > 0, WAYRA_INVALID_ARGUMENT, "there are no messages");
  const size_t stride = checked_size(given, kFirstMessageSize, "messages");
  auto messages = nlohmann::ordered_json::array();
  for (size_t index = 0; index < count; ++index) {
    wayra_message message{};
    read_struct(reinterpret_cast<const char*>(given) + index * stride, stride, &message, sizeof message, "a message");
    messages.push_back({{"role", to_valid_utf8(non_null(message.role, "a message's role"))},
                        {"content", to_valid_utf8(non_null(message.content, "a message's content"))}});
  }
  const ChatTurn turn = model.chat->prepare(messages);
  return {model.tokenizer.encode(turn.prompt), turn.syntax};
}

wayra_status generate(wayra_model* model, const wayra_generate_options* given, wayra_reply** reply,
                      const auto& make_prompt) {
  return guarded([&] {
    if (reply != nullptr) *reply = nullptr;
    check(non_null(model, "model")->service.has_value(), WAYRA_UNSUPPORTED,
          "this model embeds or ranks text, and cannot generate any");
    wayra_generate_options options{};
    if (given != nullptr) read_struct(given, kFirstOptionsSize, &options, sizeof options, "options");
    ReplyReader reader(*model, make_prompt(), options);
    reader.read_all();
    if (reply != nullptr) *reply = reader.result();
  });
}

}  // namespace
}  // namespace wayra::c

using namespace wayra;

wayra_status wayra_default_sampling(const wayra_model* model, wayra_sampling* sampling) {
  return c::guarded([&] {
    wayra_sampling defaults = c::default_sampling(*c::non_null(model, "model"));
    defaults.size = c::checked_size(sampling, c::kFirstSamplingSize, "sampling");
    std::memset(sampling, 0, defaults.size);
    std::memcpy(sampling, &defaults, std::min(defaults.size, sizeof defaults));
  });
}

wayra_status wayra_generate(wayra_model* model, const char* prompt, const wayra_generate_options* options,
                            wayra_reply** reply) {
  return c::generate(model, options, reply,
                     [&] { return c::Prompt{model->tokenizer.encode(c::non_null(prompt, "prompt"))}; });
}

wayra_status wayra_chat(wayra_model* model, const wayra_message* messages, size_t count,
                        const wayra_generate_options* options, wayra_reply** reply) {
  return c::generate(model, options, reply, [&] { return c::chat_prompt(*model, messages, count); });
}
