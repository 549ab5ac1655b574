// An input is a line with a path, and perhaps a Host, an Origin and an Authorization; then a body. With none it is a
// GET.

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "described_model.h"
#include "engine/fakes.h"
#include "parts.h"
#include "server/api.h"
#include "server/json.h"
#include "server/served_model.h"
#include "text/tokenizer/keys.h"

namespace {

using namespace wayra;

constexpr const char* kTemplate =
    "{{ tools | tojson }}<tool_call><think>{% for m in messages %}{{ m.role[0] }}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}</s>{% endfor %}";

ModelFile file_with_vocabulary() {
  namespace keys = tokenizer::keys;
  std::vector<std::string> tokens = {"<unk>", "<s>", "</s>", "▁"};
  std::vector<int32_t> types = {2, 3, 3, 1};
  for (char letter = '!'; letter <= '~'; ++letter) tokens.emplace_back(1, letter);
  types.resize(tokens.size(), 1);
  ModelFile file;
  file.metadata.set(keys::kModel, std::string("llama"));
  file.metadata.set(keys::kTokens, std::move(tokens));
  file.metadata.set(keys::kTypes, std::move(types));
  return file;
}

ModelFile tiny_encoder() {
  std::string tensors = R"({"token_embd.weight": [2, 98], "position_embd.weight": [2, 16], "token_types.weight": [2, 2],
    "cls.weight": [2, 2], "cls.bias": [2], "cls.output.weight": [2, 1],
    "token_embd_norm.weight": [2], "token_embd_norm.bias": [2])";
  for (const std::string_view part :
       {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down", "attn_output_norm", "layer_output_norm"}) {
    tensors +=
        fmt::format(R"(, "blk.0.{0}.bias": [2], "blk.0.{0}.weight": [2, {1}])", part, part.ends_with("norm") ? 1 : 2);
  }
  return {"", fuzz::described_metadata(R"({"general.architecture": "bert", "bert.block_count": 1,
    "bert.context_length": 16, "bert.embedding_length": 2, "bert.feed_forward_length": 2,
    "bert.attention.head_count": 1, "bert.attention.layer_norm_epsilon": 0.1})"),
          fuzz::described_tensors(tensors + "}")};
}

struct EncoderServer {
  EncoderServer(const Tokenizer& tokenizer, Pooling pooling)
      : embedder(*model, device, {.pooling = pooling}), served{"tiny", file, model->info(), tokenizer} {
    served.embedder = &embedder;
    api.open(served);
  }

  ModelFile file = tiny_encoder();
  FakeDevice device{false, 64};
  std::unique_ptr<Model> model = load_model(file, device);
  Embedder embedder;
  server::ServedModel served;
  server::Api api{{}, false};
};

struct Fixture {
  Fixture() {
    served.chat.emplace(kTemplate, "<s>", "</s>");
    served.service = &service;
    api.open(served);
  }

  const server::Api& api_for(std::string_view path) const {
    if (path.find("rank") != path.npos) return ranker.api;
    return path.find("embed") != path.npos ? embedder.api : api;
  }

  ModelFile file = file_with_vocabulary();
  Tokenizer tokenizer{file.metadata};
  FakeDevice device{false, 64};
  TinyModel model{device};
  server::ServedModel served{"tiny", file, model.info(), tokenizer, {.fixed_seed = true, .max_tokens = 2}};
  Service service{model, device, {.engine = {.context = 512, .pages = 16, .max_sequences = 4}}};
  server::Api api{{.hosts = {"a"}, .origins = {"http://b"}, .keys = {"key"}}, true};
  EncoderServer embedder{tokenizer, Pooling::mean}, ranker{tokenizer, Pooling::rank};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static Fixture& fixture = *new Fixture;  // never destroyed, since its thread may use other statics
  const std::string_view input = fuzz::as_text(data, size);
  const std::string line(input.substr(0, input.find('\n')));
  const std::string_view body = input.substr(line.size());
  int patience = 8;
  server::HttpRequest request{.method = body.size() > 1 ? "POST" : "GET",
                              .authorization = "Bearer key",
                              .read_body = [&] { return std::string(body); },
                              .client_left = [&] { return --patience < 0; }};
  std::istringstream(line) >> request.path >> request.host >> request.origin >> request.authorization;
  const server::HttpResponse response = fixture.api_for(request.path).handle(request);
  if (response.stream) {
    response.stream([&](std::string_view) { return --patience >= 0; });
    return 0;
  }
  // The engine may fail a reply, as when its grammar leaves no token. The JSON library must never be the one to object.
  if (request.method == "POST" && !server::Json::accept(response.body)) std::abort();
  if (response.status == server::Status::failed && response.body.find("json.exception") != std::string::npos)
    std::abort();
  return 0;
}
