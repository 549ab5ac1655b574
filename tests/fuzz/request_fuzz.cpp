// An input is a path, a newline and a body, as in request_seeds/.

#include <cstdlib>
#include <string>
#include <vector>

#include "engine/fakes.h"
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

struct Fixture {
  Fixture() {
    served.chat.emplace(kTemplate, "<s>", "</s>");
    served.service = &service;
    api.open(served);
  }

  ModelFile file = file_with_vocabulary();
  Tokenizer tokenizer{file.metadata};
  FakeDevice device{false, 64};
  TinyModel model{device};
  server::ServedModel served{"tiny", file, model.info(), tokenizer, {.fixed_seed = true, .max_tokens = 2}};
  Service service{model, device, {.engine = {.context = 256, .pages = 8, .max_sequences = 4}}};
  server::Api api{{}, false};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static Fixture& fixture = *new Fixture;  // never destroyed, since its thread may use other statics
  const std::string input(reinterpret_cast<const char*>(data), size);
  const size_t end_of_path = input.find('\n');
  int patience = 8;
  const server::HttpResponse response = fixture.api.handle({.method = "POST",
                                                            .path = input.substr(0, end_of_path),
                                                            .read_body = [&] { return input.substr(end_of_path + 1); },
                                                            .client_left = [&] { return --patience < 0; }});
  if (response.stream) {
    response.stream([&](std::string_view) { return --patience >= 0; });
    return 0;
  }
  // The engine may fail a reply, as when its grammar leaves no token. The JSON library must never be the one to object.
  if (!server::Json::accept(response.body)) std::abort();
  if (response.status == server::Status::failed && response.body.find("json.exception") != std::string::npos)
    std::abort();
  return 0;
}
