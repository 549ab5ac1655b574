// OpenAI's /v1/embeddings, and /v1/rerank as Jina and llama.cpp have it.

#include <openssl/evp.h>

#include <algorithm>
#include <numeric>

#include "server/embeddings.h"

namespace wayra::server {
namespace {

std::string to_base64(const std::vector<float>& values) {
  const size_t bytes = values.size() * sizeof(float);
  std::string text((bytes + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(bytes));
  return text;
}

HttpResponse list_response(const Call& call, const char* key, Json items, size_t tokens) {
  return json_response({{"object", "list"},
                        {"model", call.model.name},
                        {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
                        {key, std::move(items)}});
}

}  // namespace

HttpResponse openai_embeddings(const Call& call) {
  const Field format = call.body["encoding_format"];
  const bool packed = format && format.one_of({"float", "base64"}) == "base64";
  const Embeddings embeddings = embed(call, call.body["input"]);
  Json data = Json::array();
  for (const std::vector<float>& row : embeddings.values) {
    data.push_back(
        {{"object", "embedding"}, {"index", data.size()}, {"embedding", packed ? Json(to_base64(row)) : Json(row)}});
  }
  return list_response(call, "data", std::move(data), embeddings.tokens);
}

HttpResponse rerank(const Call& call) {
  const Field& body = call.body;
  // With "texts", the request and the reply are those of Text Embeddings Inference.
  const bool bare = static_cast<bool>(body["texts"]);
  std::vector<Field> documents = body[bare ? "texts" : "documents"].required().items();
  for (Field& document : documents) {
    if (document.is_object()) document = document["text"];
  }
  const size_t most = body["top_n"] ? body["top_n"].integer(1) : documents.size();
  const bool with_texts = body.first_of({"return_documents", "return_text"}).flag_or(false);
  const Scores scores = score(call, body["query"].required(), documents);

  std::vector<size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return scores.values[a] > scores.values[b]; });
  order.resize(std::min(most, order.size()));
  Json results = Json::array();
  for (const size_t index : order) {
    results.push_back({{"index", index}, {bare ? "score" : "relevance_score", scores.values[index]}});
    if (with_texts) (bare ? results.back() : results.back()["document"])["text"] = documents[index].text();
  }
  return bare ? json_response(results) : list_response(call, "results", std::move(results), scores.tokens);
}

}  // namespace wayra::server
