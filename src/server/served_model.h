#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/embedder.h"
#include "engine/service.h"
#include "formats/model_file.h"
#include "server/metrics.h"
#include "text/grammar/grammar.h"
#include "text/reply/chat_protocol.h"

namespace wayra::server {

// For what a request leaves out.
struct Defaults {
  SamplingOptions sampling;
  bool fixed_seed = false;  // otherwise each request draws one
  int max_tokens = -1;
  std::vector<std::string> stops;
  std::string grammar;
  bool ignore_eos = false;
  bool show_control = false;
  bool reuse_cache = true;
  bool split_reasoning = true;
  bool continue_assistant = true;                     // a last message of the assistant's is continued, not answered
  const nlohmann::ordered_json* variables = nullptr;  // an object, for the chat template
  std::optional<int> embedding_norm;
};

// The model behind the endpoints, shared by the threads of all connections. It owns none of what it points to.
struct ServedModel {
  std::string name;
  const ModelFile& file;
  const ModelInfo& info;
  const Tokenizer& tokenizer;
  Defaults defaults;
  std::string chat_template;
  std::optional<ChatProtocol> chat;

  // One of the two is set.
  Service* service = nullptr;
  Embedder* embedder = nullptr;

  GrammarCompiler grammars{tokenizer};
  Latencies latencies;
  std::mutex embedder_mutex;
  std::atomic<int> embedder_requests = 0;  // running or waiting
  int max_waiting = ServiceOptions().max_waiting;
  std::time_t loaded_at = std::time(nullptr);

  int context() const { return service != nullptr ? service->options().context : embedder->context(); }

  int64_t parameters() const {
    int64_t count = 0;
    for (const HostTensor& tensor : file.tensors) count += tensor.shape.elements();
    return count;
  }

  size_t bytes() const {
    size_t count = 0;
    for (const HostTensor& tensor : file.tensors) count += tensor.bytes.size();
    return count;
  }
};

}  // namespace wayra::server
