// Text to tokens and back, and text to embeddings.

#include <algorithm>
#include <span>
#include <vector>

#include "library/c/loaded_model.h"

namespace wayra::c {
namespace {

template <class T>
std::span<const T> items(const T* first, size_t count, const char* name) {
  return {count == 0 ? first : non_null(first, name), count};
}

template <class T>
T* copy_out(std::span<const T> values) {
  auto* copy = static_cast<T*>(allocate(values.size_bytes()));
  std::ranges::copy(values, copy);
  return copy;
}

void check_flags(uint32_t flags, uint32_t known) {
  check((flags & ~known) == 0, WAYRA_INVALID_ARGUMENT, "this function has no flag {}", flags & ~known);
}

std::vector<EncoderInput> encoder_inputs(const wayra_model& model, std::span<const char* const> texts,
                                         const wayra_canceller* canceller) {
  std::vector<EncoderInput> inputs;
  inputs.reserve(texts.size());
  for (const char* text : texts) {
    check_wanted(canceller, "the embedding");
    const size_t size = inputs.emplace_back(text_input(model.tokenizer, non_null(text, "a text"))).tokens.size();
    check(std::cmp_less_equal(size, model.info.context), WAYRA_TOO_LONG,
          "texts[{}] has {} tokens but the context holds {}", inputs.size() - 1, size, model.info.context);
  }
  return inputs;
}

}  // namespace
}  // namespace wayra::c

using namespace wayra;

wayra_status wayra_tokenize(const wayra_model* model, const char* text, size_t length, uint32_t flags, int32_t** tokens,
                            size_t* count) {
  return c::guarded([&] {
    int32_t*& result = c::output(tokens, "tokens");
    size_t& result_count = c::output(count, "count");
    c::check_flags(flags, WAYRA_ADD_SPECIAL | WAYRA_SPELL_CONTROL);
    const std::span<const char> bytes = c::items(text, length, "text");
    const EncodeOptions options{(flags & WAYRA_ADD_SPECIAL) != 0, (flags & WAYRA_SPELL_CONTROL) != 0};
    const std::vector<TokenId> ids =
        c::non_null(model, "model")->tokenizer.encode(std::string_view(bytes.data(), bytes.size()), options);
    result = c::copy_out<int32_t>(ids);
    result_count = ids.size();
  });
}

wayra_status wayra_detokenize(const wayra_model* model, const int32_t* tokens, size_t count, uint32_t flags,
                              char** text, size_t* length) {
  return c::guarded([&] {
    char*& result = c::output(text, "text");
    if (length != nullptr) *length = 0;
    c::check_flags(flags, WAYRA_SPELL_CONTROL);
    const int32_t vocabulary = c::non_null(model, "model")->info.vocabulary;
    const std::span<const int32_t> ids = c::items(tokens, count, "tokens");
    for (const int32_t id : ids) {
      c::check(id >= 0 && id < vocabulary, WAYRA_INVALID_ARGUMENT, "token {} is not among the vocabulary's {}", id,
               vocabulary);
    }
    const std::string decoded = model->tokenizer.decode(ids, flags != 0);
    result = c::copy_out<char>({decoded.c_str(), decoded.size() + 1});
    if (length != nullptr) *length = decoded.size();
  });
}

wayra_status wayra_embed(wayra_model* model, const char* const* texts, size_t count, float** rows) {
  return wayra_embed_cancellable(model, texts, count, nullptr, rows);
}

wayra_status wayra_embed_cancellable(wayra_model* model, const char* const* texts, size_t count,
                                     const wayra_canceller* canceller, float** rows) {
  return c::guarded([&] {
    float*& result = c::output(rows, "rows");
    std::optional<Embedder>& embedder = c::non_null(model, "model")->embedder;
    c::check(embedder && embedder->pooling() != Pooling::none && embedder->pooling() != Pooling::rank,
             WAYRA_UNSUPPORTED,
             "this model gives no embedding of a text; load one that does, such as all-MiniLM-L6-v2");
    const std::vector<EncoderInput> inputs = c::encoder_inputs(*model, c::items(texts, count, "texts"), canceller);
    std::vector<float> values;
    const std::scoped_lock lock(model->embedder_mutex);
    const auto before_step = [&] { c::check_wanted(canceller, "the embedding"); };
    for (const std::vector<float>& row : embedder->embed(inputs, std::nullopt, before_step)) {
      values.insert(values.end(), row.begin(), row.end());
    }
    result = c::copy_out<float>(values);
  });
}
