#pragma once

#include <functional>

#include "server/field.h"
#include "server/served_model.h"

namespace wayra::server {

struct Call {
  ServedModel& model;
  Field body;
  std::function<bool()> client_left;
};

// Each throws if it refuses the call. The stream of a response does not use the call's body.
using Endpoint = HttpResponse(const Call&);

Endpoint openai_chat, openai_completions, openai_responses, openai_models, openai_model, openai_embeddings, rerank;
Endpoint anthropic_messages, anthropic_count_tokens;
Endpoint llama_completion, llama_embedding, llama_tokenize, llama_detokenize, llama_apply_template, llama_props;
Endpoint ollama_chat, ollama_generate, ollama_embed, ollama_embeddings, ollama_version, ollama_tags, ollama_show;

using ErrorForm = Json(const ApiError&);

ErrorForm openai_error, anthropic_error, ollama_error;

}  // namespace wayra::server
