// The C API. python/wayra/model.py has checked that no text holds a zero byte.

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "call.h"

namespace wayra::python {
namespace {

using Model = Handle<wayra_model>;
using Texts = std::vector<std::string>;

// What the library returned.
template <class T>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { wayra_free(pointer); }

  T* pointer = nullptr;
};

struct Generation {
  std::shared_ptr<Owned<wayra_reply>> reply;  // set once the call has ended well
  Handle<Call> call;
};

Call& call_of(void* user) { return *static_cast<Call*>(user); }

std::vector<const char*> pointers_to(const Texts& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

const wayra_model_info& info_of(const std::shared_ptr<wayra_model>& model) {
  const wayra_model_info* info = nullptr;
  check(wayra_model_get_info(model.get(), &info));
  return *info;
}

Model load(const std::optional<nb::bytes>& path, const std::optional<std::string>& repository,
           const std::string& device, int32_t context, int32_t threads, int32_t parallel, const nb::callable& on_log,
           const nb::callable& on_progress) {
  wayra_load_options options{
      .size = sizeof options,
      .path = path ? path->c_str() : nullptr,
      .repository = repository ? repository->c_str() : nullptr,
      .device = device.c_str(),
      .context = context,
      .threads = threads,
      .parallel = parallel,
      .on_progress = [](const char* job, double share, void* user) { call_of(user).post({job, share}); },
      .on_log = [](const char* line, void* user) { call_of(user).post({line}); }};
  std::shared_ptr<wayra_model> model;
  const Handle loading(std::make_shared<Call>([&](Call& call) {
    options.user = &call;
    options.canceller = call.canceller();
    wayra_model* loaded = nullptr;
    check(wayra_model_load(&options, &loaded));
    model.reset(loaded, wayra_model_free);
  }));
  while (const std::optional<Note> note = loading.share()->next()) {
    note->share ? on_progress(to_python(note->text), *note->share) : on_log(to_python(note->text));
  }
  return Model(std::move(model));
}

nb::tuple describe(const Model& model) {
  const wayra_model_info& info = info_of(model.share());
  return nb::make_tuple(to_python(info.architecture), info.device, info.context, info.vocabulary, info.embedding_width,
                        info.has_chat_template != 0);
}

std::vector<int32_t> tokenize(const Model& model, const nb::bytes& text, bool add_special, bool spell_control) {
  const std::string_view bytes(text.c_str(), text.size());
  const uint32_t flags = (add_special ? WAYRA_ADD_SPECIAL : 0) | (spell_control ? WAYRA_SPELL_CONTROL : 0);
  const auto shared = model.share();
  const WithoutGil unlocked;
  Owned<int32_t> tokens;
  size_t count = 0;
  check(wayra_tokenize(shared.get(), bytes.data(), bytes.size(), flags, &tokens.pointer, &count));
  return {tokens.pointer, tokens.pointer + count};
}

nb::str detokenize(const Model& model, const std::vector<int32_t>& tokens, bool spell_control) {
  const auto shared = model.share();
  Owned<char> text;
  size_t length = 0;
  {
    const WithoutGil unlocked;
    check(wayra_detokenize(shared.get(), tokens.data(), tokens.size(), spell_control ? WAYRA_SPELL_CONTROL : 0,
                           &text.pointer, &length));
  }
  return to_python({text.pointer, length});
}

nb::ndarray<nb::numpy, float> embed(const Model& model, const Texts& texts) {
  const auto shared = model.share();
  Owned<float> rows;
  const Handle embedding(std::make_shared<Call>([&](const Call& call) {
    check(wayra_embed_cancellable(shared.get(), pointers_to(texts).data(), texts.size(), call.canceller(),
                                  &rows.pointer));
  }));
  embedding.share()->next();
  const nb::capsule owner(rows.pointer, [](void* memory) noexcept { wayra_free(memory); });
  const auto width = static_cast<size_t>(info_of(shared).embedding_width);
  return {std::exchange(rows.pointer, nullptr), {texts.size(), width}, owner};
}

wayra_sampling default_sampling(const Model& model) {
  wayra_sampling sampling{.size = sizeof sampling};
  check(wayra_default_sampling(model.share().get(), &sampling));
  return sampling;
}

// With no roles, the one text is a raw prompt.
wayra_status answer(wayra_model* model, const Texts& roles, const Texts& texts, const wayra_generate_options& options,
                    wayra_reply** reply) {
  if (roles.empty() && texts.size() == 1) return wayra_generate(model, texts[0].c_str(), &options, reply);
  std::vector<wayra_message> messages;
  messages.reserve(texts.size());
  for (size_t index = 0; index < texts.size(); ++index) {
    messages.push_back({sizeof(wayra_message), roles.at(index).c_str(), texts[index].c_str()});
  }
  return wayra_chat(model, messages.data(), messages.size(), &options, reply);
}

template <bool kIsReasoning>
int post_piece(const char* text, size_t length, void* user) {
  call_of(user).post({.text = {text, length}, .is_reasoning = kIsReasoning});
  return 0;
}

Generation start(const Model& model, const Texts& roles, const Texts& texts, int64_t max_tokens, const Texts& stops,
                 const wayra_sampling& sampling) {
  const auto reply = std::make_shared<Owned<wayra_reply>>();
  return {reply, Handle(std::make_shared<Call>([=, shared = model.share()](Call& call) {
            const std::vector<const char*> stop_texts = pointers_to(stops);
            const wayra_generate_options options{.size = sizeof options,
                                                 .max_tokens = max_tokens,
                                                 .sampling = &sampling,
                                                 .stops = stop_texts.data(),
                                                 .stop_count = stop_texts.size(),
                                                 .on_text = post_piece<false>,
                                                 .user = &call,
                                                 .canceller = call.canceller(),
                                                 .on_reasoning = post_piece<true>};
            check(answer(shared.get(), roles, texts, options, &reply->pointer));
          }))};
}

std::optional<nb::tuple> next_piece(const Generation& generation) {
  const std::optional<Note> note = generation.call.share()->next();
  return note ? std::optional(nb::make_tuple(to_python(note->text), note->is_reasoning)) : std::nullopt;
}

nb::tuple result(const Generation& generation) {
  const auto call = generation.call.share();
  while (call->next()) continue;
  const wayra_reply& reply = *generation.reply->pointer;
  return nb::make_tuple(to_python({reply.text, reply.length}), to_python({reply.reasoning, reply.reasoning_length}),
                        static_cast<int>(reply.finish), reply.prompt_tokens, reply.cached_tokens,
                        reply.generated_tokens);
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<wayra_sampling>(module, "Sampling")
      .def_rw("seed", &wayra_sampling::seed)
      .def_rw("temperature", &wayra_sampling::temperature)
      .def_rw("top_k", &wayra_sampling::top_k)
      .def_rw("top_p", &wayra_sampling::top_p)
      .def_rw("min_p", &wayra_sampling::min_p)
      .def_rw("typical_p", &wayra_sampling::typical_p)
      .def_rw("repeat_last_n", &wayra_sampling::repeat_last_n)
      .def_rw("repeat_penalty", &wayra_sampling::repeat_penalty)
      .def_rw("presence_penalty", &wayra_sampling::presence_penalty)
      .def_rw("frequency_penalty", &wayra_sampling::frequency_penalty)
      .def_rw("ignore_eos", &wayra_sampling::ignore_eos);
  nb::class_<Generation>(module, "Generation")
      .def("next", next_piece)
      .def("result", result)
      .def("cancel", [](const Generation& generation) { generation.call.share()->cancel(); });
  nb::class_<Model>(module, "Model")
      .def("close", &Model::close)
      .def("describe", describe)
      .def("tokenize", tokenize)
      .def("detokenize", detokenize)
      .def("embed", embed)
      .def("default_sampling", default_sampling)
      .def("start", start);
  module.def("load", load);
}

}  // namespace wayra::python
