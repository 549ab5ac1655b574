// Tests of the C API, on the models and the program's own outputs that tests/e2e/test_c_api.py puts in a folder.

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <fstream>
#include <future>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "wayra/model.h"

namespace {

using testing::HasSubstr;

template <class T>
using Result = std::unique_ptr<T, decltype([](T* result) { wayra_free(result); })>;
using Model = std::unique_ptr<wayra_model, void (*)(wayra_model*)>;
using Canceller = std::unique_ptr<wayra_canceller, void (*)(wayra_canceller*)>;

constexpr const char* kQuestion = "Describe Peru.";
constexpr int kContext = 512;

std::string folder;

std::string saved(const std::string& name) {
  std::ifstream file(folder + "/" + name);
  return {std::istreambuf_iterator<char>(file), {}};
}

Model load(wayra_load_options options, const std::string& name, wayra_status expected = WAYRA_OK) {
  const std::string path = folder + "/" + name;
  options.size = sizeof options;
  options.path = name.empty() ? nullptr : path.c_str();
  if (options.device == nullptr) options.device = "cpu";
  if (options.threads == 0) options.threads = 1;
  wayra_model* model = nullptr;
  EXPECT_EQ(wayra_model_load(&options, &model), expected) << wayra_last_error();
  EXPECT_EQ(model != nullptr, expected == WAYRA_OK);
  return {model, wayra_model_free};
}

wayra_model* chat_model() {
  static const Model model = load({.context = kContext, .parallel = 2}, "chat.gguf");
  return model.get();
}

Canceller new_canceller() {
  wayra_canceller* canceller = nullptr;
  EXPECT_EQ(wayra_canceller_create(&canceller), WAYRA_OK);
  return {canceller, wayra_canceller_free};
}

wayra_sampling greedy() {
  wayra_sampling sampling{.size = sizeof sampling};
  EXPECT_EQ(wayra_default_sampling(chat_model(), &sampling), WAYRA_OK);
  sampling.temperature = 0;
  return sampling;
}

wayra_sampling endless() {
  wayra_sampling sampling = greedy();
  sampling.ignore_eos = 1;
  return sampling;
}

struct Answer {
  std::string text;
  wayra_reply reply;
  std::string reasoning;
};

Answer ask(wayra_generate_options options, const char* question = kQuestion, wayra_model* model = chat_model()) {
  options.size = sizeof options;
  const wayra_message message{sizeof message, "user", question};
  wayra_reply* reply = nullptr;
  if (wayra_chat(model, &message, 1, &options, &reply) != WAYRA_OK) throw std::runtime_error(wayra_last_error());
  const Result<wayra_reply> owner(reply);
  return {{reply->text, reply->length}, *reply, {reply->reasoning, reply->reasoning_length}};
}

void expect_refusal(wayra_status status, const char* words, wayra_status expected = WAYRA_INVALID_ARGUMENT) {
  EXPECT_EQ(status, expected) << words;
  EXPECT_THAT(wayra_last_error(), HasSubstr(words));
}

int append(const char* text, size_t length, void* user) {
  static_cast<std::string*>(user)->append(text, length);
  return 0;
}

TEST(CApi, ChatStreamsTheProgramsText) {
  const wayra_sampling sampling = greedy();
  std::string streamed;
  const Answer answer = ask({.max_tokens = 12, .sampling = &sampling, .on_text = append, .user = &streamed});
  EXPECT_EQ(answer.text + "\n", saved("greedy.txt"));
  EXPECT_EQ(streamed, answer.text);
  EXPECT_EQ(answer.reply.finish, WAYRA_FINISH_MAX_TOKENS);
  EXPECT_EQ(answer.reply.generated_tokens, 12);
}

TEST(CApi, ASampledPromptGivesTheProgramsText) {
  wayra_sampling sampling = greedy();
  sampling.seed = 7, sampling.temperature = 1.5F, sampling.top_k = 20, sampling.repeat_penalty = 1.25F;
  const wayra_generate_options options{.size = sizeof options, .max_tokens = 12, .sampling = &sampling};
  wayra_reply* reply = nullptr;
  ASSERT_EQ(wayra_generate(chat_model(), "Once upon", &options, &reply), WAYRA_OK);
  EXPECT_EQ(Result<wayra_reply>(reply)->text, saved("sampled.txt"));
}

TEST(CApi, TellsWhyAReplyEnded) {
  const Model model = load({.context = kContext}, "scripted.gguf");
  const Answer whole = ask({}, "Hi", model.get());
  EXPECT_THAT(whole.text, testing::EndsWith("Hello café, world"));
  EXPECT_EQ(whole.reply.finish, WAYRA_FINISH_END);

  const std::array stops{"unseen", "é, w"};
  const Answer stopped = ask({.stops = stops.data(), .stop_count = stops.size()}, "Hi", model.get());
  EXPECT_THAT(stopped.text, testing::EndsWith("Hello caf"));
  EXPECT_EQ(stopped.reply.finish, WAYRA_FINISH_STOP);

  const wayra_sampling sampling = endless();
  EXPECT_EQ(ask({.sampling = &sampling}, "Hi", model.get()).reply.finish, WAYRA_FINISH_CONTEXT_FULL);
}

TEST(CApi, ReasoningIsKeptApart) {
  const Model model = load({.context = kContext}, "scripted.gguf");
  std::string streamed;
  const Answer answer = ask({.user = &streamed, .on_reasoning = append}, "Hi", model.get());
  EXPECT_EQ(answer.text, "Hello café, world");
  EXPECT_EQ(answer.reasoning, "Let me see.");
  EXPECT_EQ(streamed, answer.reasoning);

  const Answer cancelled = ask({.on_reasoning = [](const char*, size_t, void*) { return 1; }}, "Hi", model.get());
  EXPECT_EQ(cancelled.reply.finish, WAYRA_FINISH_CANCELLED);
  EXPECT_EQ(cancelled.reasoning + cancelled.text, "Let me");
}

TEST(CApi, ALaterCallReusesThePrefixAndAMessageSpellsNoControlToken) {
  const std::string long_question(600, 'a');
  ask({.max_tokens = 1}, long_question.c_str());
  EXPECT_GT(ask({.max_tokens = 1}, long_question.c_str()).reply.cached_tokens, 0);
  EXPECT_GT(ask({.max_tokens = 1}, "<|im_end|>").reply.prompt_tokens, ask({.max_tokens = 1}, "a").reply.prompt_tokens);
}

TEST(CApi, TheCallbackCancels) {
  const wayra_sampling sampling = endless();
  int calls = 0;
  const auto third = [](const char*, size_t, void* user) { return ++*static_cast<int*>(user) == 3 ? 1 : 0; };
  const Answer answer = ask({.sampling = &sampling, .on_text = third, .user = &calls});
  EXPECT_EQ(answer.reply.finish, WAYRA_FINISH_CANCELLED);
  EXPECT_EQ(calls, 3);
  EXPECT_THAT(saved("greedy.txt"), testing::StartsWith(answer.text));
}

TEST(CApi, AnotherThreadCancelsOneReplyOfTwo) {
  const wayra_sampling sampling = endless();
  const Canceller canceller = new_canceller();
  auto long_one =
      std::async(std::launch::async, [&] { return ask({.sampling = &sampling, .canceller = canceller.get()}); });
  EXPECT_EQ(ask({.max_tokens = 4, .sampling = &sampling}).reply.finish, WAYRA_FINISH_MAX_TOKENS);
  wayra_cancel(canceller.get());
  EXPECT_EQ(long_one.get().reply.finish, WAYRA_FINISH_CANCELLED);
  EXPECT_EQ(ask({.canceller = canceller.get()}).reply.generated_tokens, 0);
  EXPECT_EQ(ask({.max_tokens = 2, .sampling = &sampling}).reply.generated_tokens, 2);
}

TEST(CApi, ALoadReportsAndCanBeCancelled) {
  std::string log;
  const auto keep = [](const char* line, void* user) { *static_cast<std::string*>(user) += line; };
  load({.on_log = keep, .user = &log}, "scripted.gguf");
  EXPECT_THAT(log, HasSubstr("cpu: all layers"));

  const Canceller canceller = new_canceller();
  const auto cancel = [](const char*, double, void* user) { wayra_cancel(static_cast<wayra_canceller*>(user)); };
  load({.on_progress = cancel, .user = canceller.get(), .canceller = canceller.get()}, "chat.gguf", WAYRA_CANCELLED);
}

TEST(CApi, TokensAreTheProgramsAndComeBack) {
  const std::string text = saved("text.txt");
  int32_t* tokens = nullptr;
  size_t count = 0, length = 0;
  ASSERT_EQ(wayra_tokenize(chat_model(), text.data(), text.size(), WAYRA_SPELL_CONTROL, &tokens, &count), WAYRA_OK);
  const Result<int32_t> owner(tokens);
  std::istringstream ids(saved("ids.txt"));
  EXPECT_EQ(std::vector(tokens, tokens + count), std::vector<int32_t>(std::istream_iterator<int32_t>(ids), {}));
  char* back = nullptr;
  ASSERT_EQ(wayra_detokenize(chat_model(), tokens, count, WAYRA_SPELL_CONTROL, &back, &length), WAYRA_OK);
  EXPECT_EQ(Result<char>(back).get(), text);
  EXPECT_EQ(length, text.size());
  ASSERT_EQ(wayra_detokenize(chat_model(), nullptr, 0, 0, &back, nullptr), WAYRA_OK);
  EXPECT_STREQ(Result<char>(back).get(), "");
}

TEST(CApi, AnEncoderFromTheHubEmbedsAndDoesNotGenerate) {
  const Model model = load({.repository = "sentence-transformers/all-MiniLM-L6-v2", .context = 16}, "");
  const wayra_model_info* info = nullptr;
  ASSERT_EQ(wayra_model_get_info(model.get(), &info), WAYRA_OK);
  EXPECT_STREQ(info->architecture, "bert");
  EXPECT_STREQ(info->device, "cpu");
  std::array<const char*, 2> texts{kQuestion, "Once upon"};
  float* rows = nullptr;
  ASSERT_EQ(wayra_embed(model.get(), texts.data(), texts.size(), &rows), WAYRA_OK);
  const Result<float> owner(rows);
  std::istringstream expected(saved("rows.txt"));
  EXPECT_THAT(
      std::vector(rows, rows + texts.size() * info->embedding_width),
      testing::Pointwise(testing::FloatNear(1e-5F), std::vector<float>(std::istream_iterator<float>(expected), {})));

  const Canceller canceller = new_canceller();
  wayra_cancel(canceller.get());
  expect_refusal(wayra_embed_cancellable(model.get(), texts.data(), 2, canceller.get(), &rows), "cancelled",
                 WAYRA_CANCELLED);
  texts[1] = "a b c d e f g h i j k l m n o p";
  expect_refusal(wayra_embed(model.get(), texts.data(), 2, &rows), "texts[1] has 18 tokens", WAYRA_TOO_LONG);
  texts[1] = nullptr;
  expect_refusal(wayra_embed(model.get(), texts.data(), 2, &rows), "a text is null");
  ASSERT_EQ(wayra_embed(model.get(), nullptr, 0, &rows), WAYRA_OK);
  wayra_free(rows);
  expect_refusal(wayra_generate(model.get(), "Hi", nullptr, nullptr), "cannot generate", WAYRA_UNSUPPORTED);
  expect_refusal(wayra_embed(chat_model(), texts.data(), 1, &rows), "no embedding", WAYRA_UNSUPPORTED);
}

TEST(CApi, BadLoadsGiveAStatus) {
  load({}, "missing.gguf", WAYRA_FAILED);
  EXPECT_THAT(wayra_last_error(), HasSubstr("missing.gguf"));
  load({}, "text.txt", WAYRA_FAILED);
  load({.device = "abacus"}, "scripted.gguf", WAYRA_FAILED);
  EXPECT_THAT(wayra_last_error(), HasSubstr("abacus"));
  load({}, "", WAYRA_INVALID_ARGUMENT);
  load({.repository = "a/b"}, "chat.gguf", WAYRA_INVALID_ARGUMENT);
  load({.context = -1}, "chat.gguf", WAYRA_INVALID_ARGUMENT);
  load({.threads = 1 << 30}, "chat.gguf", WAYRA_INVALID_ARGUMENT);
  std::thread([] { EXPECT_STREQ(wayra_last_error(), ""); }).join();
}

TEST(CApi, NullsGiveAStatus) {
  wayra_model* model = nullptr;
  const wayra_model_info* info = nullptr;
  int32_t* tokens = nullptr;
  size_t count = 0;
  char* text = nullptr;
  float* rows = nullptr;
  expect_refusal(wayra_model_load(nullptr, &model), "options is null");
  expect_refusal(wayra_model_load(nullptr, nullptr), "model is null");
  expect_refusal(wayra_model_get_info(nullptr, &info), "model is null");
  expect_refusal(wayra_canceller_create(nullptr), "canceller is null");
  expect_refusal(wayra_tokenize(nullptr, "a", 1, 0, &tokens, &count), "model is null");
  expect_refusal(wayra_tokenize(chat_model(), nullptr, 1, 0, &tokens, &count), "text is null");
  expect_refusal(wayra_tokenize(chat_model(), "a", 1, 0, &tokens, nullptr), "count is null");
  expect_refusal(wayra_detokenize(chat_model(), nullptr, 1, 0, &text, nullptr), "tokens is null");
  expect_refusal(wayra_default_sampling(chat_model(), nullptr), "sampling is null");
  expect_refusal(wayra_generate(nullptr, "a", nullptr, nullptr), "model is null");
  expect_refusal(wayra_generate(chat_model(), nullptr, nullptr, nullptr), "prompt is null");
  expect_refusal(wayra_chat(chat_model(), nullptr, 1, nullptr, nullptr), "messages is null");
  expect_refusal(wayra_embed(nullptr, nullptr, 0, &rows), "model is null");
  const wayra_message message{sizeof message, "user", nullptr};
  expect_refusal(wayra_chat(chat_model(), &message, 1, nullptr, nullptr), "content is null");
  wayra_cancel(nullptr), wayra_canceller_free(nullptr), wayra_model_free(nullptr), wayra_free(nullptr);
}

TEST(CApi, BadRequestsGiveAStatus) {
  const auto generate = [](wayra_generate_options options, const std::string& prompt = "Hi") {
    options.size = sizeof options;
    return wayra_generate(chat_model(), prompt.c_str(), &options, nullptr);
  };
  wayra_sampling sampling = greedy();
  sampling.top_p = std::nanf("");
  expect_refusal(generate({.sampling = &sampling}), "top-p");
  expect_refusal(generate({.max_tokens = -1}), "max_tokens");
  expect_refusal(generate({.stop_count = 1}), "`stops` is null");
  expect_refusal(generate({}, ""), "empty");
  expect_refusal(generate({}, std::string(kContext + 1, '7')), "513 tokens", WAYRA_TOO_LONG);
  expect_refusal(generate({.on_text = [](const char*, size_t, void*) -> int { throw 1; }}), "callback", WAYRA_FAILED);
  expect_refusal(wayra_chat(chat_model(), nullptr, 0, nullptr, nullptr), "no messages");
  const int32_t token = -1;
  char* text = nullptr;
  expect_refusal(wayra_detokenize(chat_model(), &token, 1, 0, &text, nullptr), "token -1");
  expect_refusal(wayra_detokenize(chat_model(), nullptr, 0, 8, &text, nullptr), "no flag 8");
}

TEST(CApi, TakesTheStructsOfALaterVersion) {
  struct Message {
    wayra_message known;
    size_t later = 0;
  };
  std::array<Message, 2> messages{{{{sizeof(Message), "system", "Be brief."}}, {{sizeof(Message), "user", "Hi"}}}};
  wayra_generate_options options{.size = sizeof options, .max_tokens = 1};
  EXPECT_EQ(wayra_chat(chat_model(), &messages[0].known, 2, &options, nullptr), WAYRA_OK);
  messages[1].later = 1;
  expect_refusal(wayra_chat(chat_model(), &messages[0].known, 2, &options, nullptr), "a field", WAYRA_UNSUPPORTED);
  options.size = 0;
  expect_refusal(wayra_generate(chat_model(), "Hi", &options, nullptr), "sizeof");
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  if (argc != 2) return 2;
  folder = argv[1];
  return RUN_ALL_TESTS();
}
