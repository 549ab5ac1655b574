#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/embedder.h"
#include "engine/model_loader.h"
#include "engine/service.h"
#include "library/c/boundary.h"
#include "text/reply/chat_protocol.h"

// Each member may point into those before it.
struct wayra_model {
  explicit wayra_model(const wayra_load_options& options);

  const wayra::ModelFile file;
  const wayra::Tokenizer tokenizer;
  std::optional<wayra::ChatProtocol> chat;
  std::string why_no_chat;  // if there is no template

  std::optional<wayra::ModelLoader> loader;
  std::unique_ptr<wayra::Model> weights;

  // One of the two is set.
  std::optional<wayra::Service> service;
  std::optional<wayra::Embedder> embedder;
  std::mutex embedder_mutex;

  std::string device;
  wayra_model_info info{};
};
