#include "server/embeddings.h"

#include <algorithm>
#include <span>

#include "server/job.h"

namespace wayra::server {
namespace {

constexpr size_t kMaxInputs = 2048;
constexpr size_t kMaxUnpooledValues = size_t{1} << 24;
constexpr size_t kTokensPerTurn = 8192;

Embedder& embedder_of(const ServedModel& model, bool ranks) {
  if (model.embedder != nullptr && (model.embedder->pooling() == Pooling::rank) == ranks) return *model.embedder;
  throw ApiError(Status::not_implemented,
                 ranks ? "this model cannot rank; serve a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2"
                       : "this model gives no embeddings; serve one that does, such as all-MiniLM-L6-v2");
}

// The inputs of one request, which holds a place in the queue while it lives.
class Inputs {
 public:
  explicit Inputs(const Call& call) : call_(call), truncate_(call.body["truncate"].flag_or(false)) {
    if (call.model.embedder_requests++ <= call.model.max_waiting) return;
    --call.model.embedder_requests;
    throw QueueFull(fmt::format("{} requests are waiting already; try again later", call.model.max_waiting));
  }
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;
  ~Inputs() { --call_.model.embedder_requests; }

  size_t tokens() const { return tokens_; }

  void add(EncoderInput input, const Field& source) {
    if (inputs_.size() == kMaxInputs) source.refuse(fmt::format("is past the limit of {} inputs", kMaxInputs));
    const int context = call_.model.context();
    const auto excess = std::ssize(input.tokens) - context;
    const bool can_cut = input.second_text_tokens == 0 || excess < static_cast<int64_t>(input.second_text_tokens);
    if (excess > 0 && !(truncate_ && can_cut)) throw PromptTooLong(std::ssize(input.tokens), context);
    if (excess > 0) {
      input.tokens.erase(input.tokens.end() - 1 - excess, input.tokens.end() - 1);  // keeps the closing separator
      if (input.second_text_tokens > 0) input.second_text_tokens -= excess;
    }
    if (input.tokens.empty()) source.refuse("has no tokens");
    tokens_ += input.tokens.size();
    inputs_.push_back(std::move(input));
  }

  // In turns, so that a large request neither holds up others nor outlasts its client.
  template <class Result>
  std::vector<Result> run(const std::function<std::vector<Result>(std::span<const EncoderInput>)>& compute) const {
    std::vector<Result> results;
    for (std::span<const EncoderInput> rest = inputs_; !rest.empty();) {
      size_t count = 0;
      for (size_t held = 0; count < rest.size() && held < kTokensPerTurn; ++count) held += rest[count].tokens.size();
      const std::lock_guard lock(call_.model.embedder_mutex);
      require(!call_.client_left(), "the client closed its connection");
      std::ranges::move(compute(rest.first(count)), std::back_inserter(results));
      rest = rest.subspan(count);
    }
    return results;
  }

 private:
  const Call& call_;
  bool truncate_;
  std::vector<EncoderInput> inputs_;
  size_t tokens_ = 0;
};

}  // namespace

Embeddings embed(const Call& call, const Field& input, bool allow_unpooled) {
  const ServedModel& model = call.model;
  Embedder& embedder = embedder_of(model, false);
  const bool unpooled = embedder.pooling() == Pooling::none;
  require(allow_unpooled || !unpooled, "this model gives a row for each token; use /embedding, or set --pooling");
  if (const Field size = call.body["dimensions"]; size && size.integer(1) != embedder.width()) {
    size.refuse(fmt::format("must be the model's own, {}", embedder.width()));
  }
  std::optional<int> norm = model.defaults.embedding_norm;
  if (const Field given = call.body["embd_normalize"]) norm = given.integer(-1);
  if (input.required().is_array() && input.is_empty()) input.refuse("is empty");

  Inputs inputs(call);
  const bool several = input.is_array() && !input.json().front().is_number();
  for (const Field& item : several ? input.items() : std::vector{input}) {
    inputs.add(item.is_array() ? EncoderInput{read_tokens(item, model)} : text_input(model.tokenizer, item.text()),
               item);
  }
  const auto width = static_cast<size_t>(embedder.width());
  if (unpooled && inputs.tokens() * width > kMaxUnpooledValues) {
    input.refuse(fmt::format("would give more than the limit of {} numbers", kMaxUnpooledValues));
  }
  return {inputs.run<std::vector<float>>([&](auto some) { return embedder.embed(some, norm); }), width,
          inputs.tokens()};
}

Scores score(const Call& call, const Field& query, const std::vector<Field>& documents) {
  Embedder& embedder = embedder_of(call.model, true);
  Inputs inputs(call);
  const EncoderInput first = text_input(call.model.tokenizer, query.text());
  for (const Field& document : documents) {
    inputs.add(pair_input(call.model.tokenizer, first, document.text()), document);
  }
  return {inputs.run<float>([&](auto some) { return embedder.score(some); }), inputs.tokens()};
}

}  // namespace wayra::server
