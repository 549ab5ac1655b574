#include "server/api.h"

#include <algorithm>
#include <cstdio>

#include "base/printable.h"
#include "server/endpoints.h"
#include "server/page/page.h"

namespace wayra::server {
namespace {

HttpResponse health(const Call& call) {
  const Health health = call.model.service != nullptr ? call.model.service->health() : Health();
  if (health.state != Health::State::ok) throw ApiError(Status::unavailable, health.detail);
  return json_response({{"status", "ok"}});
}

HttpResponse metrics(const Call& call) {
  const ServedModel& model = call.model;
  const int encoding = model.embedder_requests;
  const ServiceMetrics figures =
      model.service != nullptr ? model.service->metrics()
                               : ServiceMetrics{.running = std::min(encoding, 1), .waiting = std::max(encoding - 1, 0)};
  return {.content_type = "text/plain; version=0.0.4", .body = to_prometheus(figures, model.latencies)};
}

struct Route {
  std::string_view method, path;
  Endpoint* endpoint;
  std::string_view other_path;
};

constexpr std::string_view kOneModel = "/v1/models/";  // and its name

constexpr Route kRoutes[] = {
    {"GET", "/health", health, "/v1/health"},
    {"GET", "/metrics", metrics},
    {"GET", "/v1/models", openai_models, "/models"},
    {"GET", kOneModel, openai_model},
    {"POST", "/v1/chat/completions", openai_chat, "/chat/completions"},
    {"POST", "/v1/completions", openai_completions},
    {"POST", "/v1/responses", openai_responses, "/responses"},
    {"POST", "/v1/embeddings", openai_embeddings},
    {"POST", "/v1/rerank", rerank, "/rerank"},
    {"POST", "/v1/reranking", rerank, "/reranking"},
    {"POST", "/v1/messages", anthropic_messages},
    {"POST", "/v1/messages/count_tokens", anthropic_count_tokens},
    {"POST", "/completion", llama_completion, "/completions"},
    {"POST", "/embedding", llama_embedding, "/embeddings"},
    {"POST", "/tokenize", llama_tokenize},
    {"POST", "/detokenize", llama_detokenize},
    {"POST", "/apply-template", llama_apply_template},
    {"GET", "/props", llama_props},
    {"GET", "/api/version", ollama_version},
    {"GET", "/api/tags", ollama_tags, "/api/ps"},
    {"POST", "/api/show", ollama_show},
    {"POST", "/api/chat", ollama_chat},
    {"POST", "/api/generate", ollama_generate},
    {"POST", "/api/embed", ollama_embed},
    {"POST", "/api/embeddings", ollama_embeddings},
};

const Route& find_route(std::string_view method, std::string_view path) {
  if (path.starts_with(kOneModel)) path = kOneModel;
  for (const Route& route : kRoutes) {
    if (path.empty() || (path != route.path && path != route.other_path)) continue;
    if (method == route.method) return route;
    throw ApiError(Status::wrong_method, fmt::format("{} takes {}, not {}", path, route.method, printable(method)));
  }
  throw ApiError(Status::not_found, fmt::format("there is no endpoint {}", printable(path)));
}

HttpResponse error_response(const ApiError& error, std::string_view path) {
  ErrorForm* form = openai_error;
  if (path.starts_with("/v1/messages")) form = anthropic_error;
  if (path.starts_with("/api/")) form = ollama_error;
  HttpResponse response = json_response(form(error));
  response.status = error.status;
  if (error.status == Status::too_many_requests) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace

HttpResponse Api::handle(const HttpRequest& request) const {
  HttpHeaders headers;
  HttpResponse response;
  try {
    headers = access_.check_site(request);
    response = answer(request);
  } catch (const std::exception&) {
    const ApiError error = ApiError::current();
    response = error_response(error, request.path);
    // Never the message, which may quote the request.
    if (error.status != Status::unavailable) {
      const std::string line = fmt::format("{} {}: {} {}\n", printable(request.method), printable(request.path),
                                           static_cast<int>(error.status), error.type());
      std::fputs(line.c_str(), stderr);
    }
  }
  headers.emplace_back("X-Content-Type-Options", "nosniff");
  response.headers.insert(response.headers.end(), headers.begin(), headers.end());
  return response;
}

HttpResponse Api::answer(const HttpRequest& request) const {
  const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);
  if (method == "OPTIONS") return {.status = Status::no_content};
  for (const PageFile& file : page_files()) {
    if (!serves_page_ || method != "GET" || file.path != request.path) continue;
    return {.content_type = std::string(file.content_type),
            .body = std::string(file.body),
            .headers = {{"Content-Security-Policy", std::string(kPageSecurityPolicy)}, {"Cache-Control", "no-cache"}}};
  }
  const Route& route = find_route(method, request.path);
  if (route.endpoint != health) access_.check_key(request);
  ServedModel* model = model_;
  if (model == nullptr)
    throw ApiError(Status::unavailable, "Loading model");  // llama.cpp's words, which clients look for
  const Json body = method == "POST" ? parse_body(request.read_body()) : Json::object();
  const Field fields(body);
  fields.object();
  return route.endpoint({*model, fields, request.client_left});
}

}  // namespace wayra::server
