#include <semaphore.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/text_file.h"
#include "cli/chat_flags.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "cli/grammar_flags.h"
#include "cli/help.h"
#include "cli/llama_flags.h"
#include "cli/model_flags.h"
#include "cli/sampling_flags.h"
#include "cli/speculation_flags.h"
#include "engine/step_input.h"
#include "server/api.h"
#include "server/served_model.h"

namespace wayra::cli {
namespace {

// After the drain, for the last words to reach the clients.
constexpr std::chrono::seconds kClosingTime{2};

struct ServeFlags {
  ModelFlags model;
  EngineFlags engine;
  SamplingFlags sampling;
  GrammarFlags grammar;
  SpeculationFlags speculation;
  TemplateFlags chat_template;
  ReplyOptions reply;
  server::Defaults defaults;
  server::Access access;
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string alias, key_file, pooling;
  int context = 0;
  std::optional<int> cache_tokens;
  int max_waiting = ServiceOptions().max_waiting;
  double stall_seconds = 60, drain_seconds = 5;
  bool page = true;
  bool embeds = false, ranks = false;
};

std::chrono::milliseconds from_seconds(double seconds) {
  return std::chrono::milliseconds(std::llround(seconds * 1000));
}

server::Access access_of(const ServeFlags& flags) {
  server::Access access = flags.access;
  access.hosts.push_back(flags.host);
  if (flags.key_file.empty()) return access;
  for (const std::string& line : CLI::detail::split(read_text_file(flags.key_file), '\n')) {
    const std::string key = CLI::detail::trim_copy(line);
    if (!key.empty() && !key.starts_with('#')) access.keys.push_back(key);
  }
  require(access.keys.size() > flags.access.keys.size(), "{} holds no API key", flags.key_file);
  return access;
}

std::string name_of(const ServeFlags& flags) {
  if (!flags.alias.empty()) return flags.alias;
  if (!flags.model.repository.empty()) return flags.model.repository;
  const std::filesystem::path path = std::filesystem::absolute(flags.model.path).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

server::Defaults defaults_of(const ServeFlags& flags, const ModelFile& file, const ModelInfo& info) {
  server::Defaults defaults = flags.defaults;
  defaults.sampling = flags.sampling.options(file.metadata, info.vocabulary);
  defaults.fixed_seed = flags.sampling.has_seed();
  defaults.max_tokens = flags.reply.max_tokens;
  defaults.stops = flags.reply.stops;
  defaults.grammar = flags.grammar.rules().gbnf;
  defaults.ignore_eos = flags.reply.ignore_eos;
  defaults.show_control = flags.reply.show_control;
  return defaults;
}

ServiceOptions service_options(const ServeFlags& flags, const SpeculationOptions& speculation) {
  ServiceOptions options{.max_waiting = flags.max_waiting, .stall_after = from_seconds(flags.stall_seconds)};
  options.engine.context = flags.context;
  // As in llama.cpp, -c bounds the memory too.
  options.engine.pages = pages_for(flags.cache_tokens.value_or(flags.context));
  options.engine.cache_types = flags.engine.cache_types();
  options.engine.deterministic = flags.engine.device_options.deterministic;
  options.engine.speculation = speculation;
  return options;
}

EmbedderOptions embedder_options(const ServeFlags& flags) {
  EmbedderOptions options{.context = flags.context, .cache_type = flags.engine.cache_types().keys};
  const auto named = std::ranges::find(kPoolingNames, flags.ranks ? "rank" : flags.pooling);
  if (named != kPoolingNames.end()) options.pooling = static_cast<Pooling>(named - kPoolingNames.begin());
  return options;
}

// Catches the first SIGTERM or SIGINT. A second ends the program at once.
class StopSignal {
 public:
  StopSignal() {
    sem_init(&caught_, 0, 0);
    handle([](int) {
      handle(SIG_DFL);
      sem_post(&caught_);
    });
  }

  void wait() const {
    while (sem_wait(&caught_) != 0) {
    }
  }

 private:
  static void handle(void (*handler)(int)) {
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, handler);
  }

  static inline sem_t caught_;
};

void serve_until_stopped(const ServeFlags& flags, server::ServedModel& model, server::Api& api,
                         server::HttpServer& http) {
  const StopSignal stop;
  api.open(model);
  const std::string host = flags.host.find(':') == std::string::npos ? flags.host : "[" + flags.host + "]";
  std::fputs(fmt::format("listening on http://{}:{}\n", host, http.port()).c_str(), stderr);
  stop.wait();

  // Neither a stuck device nor a client that reads nothing may keep the program alive.
  std::thread([limit = from_seconds(flags.drain_seconds) + kClosingTime] {
    std::this_thread::sleep_for(limit);
    std::_Exit(0);
  }).detach();
  std::fputs("finishing the requests in progress\n", stderr);
  if (model.service != nullptr) model.service->drain(from_seconds(flags.drain_seconds));
  http.stop();
}

void serve(const ServeFlags& flags) {
  flags.engine.cache_types();  // wrong usage is told before anything slow
  flags.engine.split();
  server::Api api(access_of(flags), flags.page);
  server::HttpServer http(flags.host, flags.port, [&api](const auto& request) { return api.handle(request); });

  const ModelFile file = open_model_file(flags.model.resolve());
  const ModelInfo info = describe_model(file);
  require(info.encoder || !(flags.embeds || flags.ranks || !flags.pooling.empty()),
          "--embeddings, --rerank and --pooling need an encoder, such as BERT, but this model is a {}",
          info.architecture);
  const Tokenizer tokenizer(file.metadata);
  const ConversationOptions chat = flags.chat_template.options(file.metadata);
  const nlohmann::ordered_json variables = template_variables(chat);
  server::ServedModel served{name_of(flags), file, info, tokenizer, defaults_of(flags, file, info)};
  served.defaults.variables = &variables;
  served.defaults.split_reasoning = chat.split_reasoning;
  served.max_waiting = flags.max_waiting;
  if (!served.defaults.grammar.empty()) served.grammars.compile(served.defaults.grammar);  // fails now, if ever
  if (chat.chat_template) {
    served.chat_template = *chat.chat_template;
    served.chat.emplace(served.chat_template, tokenizer.spelling(tokenizer.bos()), tokenizer.spelling(tokenizer.eos()));
  }

  ModelLoader loader(flags.engine.loader_options());
  const Speculation speculation = flags.speculation.load(tokenizer, loader);
  ServiceOptions options = service_options(flags, speculation.options);
  const std::unique_ptr<Model> model = loader.load(file, options.engine);
  std::optional<Embedder> embedder;
  std::optional<Service> service;
  if (info.encoder) {
    served.embedder = &embedder.emplace(*model, loader.device(), embedder_options(flags));
  } else {
    options.engine = loader.fit(*model, options.engine);
    served.service = &service.emplace(*model, loader.device(), options);
    const EngineOptions& chosen = service->options();
    fmt::print(stderr, "up to {} requests at once, each of up to {} tokens, share a cache of {} tokens\n",
               chosen.max_sequences, chosen.context, int64_t{chosen.pages} * kPageTokens);
  }
  serve_until_stopped(flags, served, api, http);
}

void add_access_flags(CLI::App& command, ServeFlags& flags) {
  const auto add_list = [&](const char* name, std::vector<std::string>& list, const char* help) {
    const auto add = [name, &list](const std::string& items) {
      for (const std::string& item : CLI::detail::split(items, ',')) {
        list.push_back(CLI::detail::trim_copy(item));
        if (list.back().empty()) throw CLI::ValidationError(name, "must not be empty");
      }
    };
    return command.add_option_function<std::string>(name, add, help)->type_name("LIST")->trigger_on_parse();
  };
  begin_group(command, "Access");
  command.add_option("--host", flags.host, "The address to listen on")->capture_default_str();
  command.add_option("--port", flags.port, "0 is any free port")->capture_default_str()->check(CLI::Range(0, 65535));
  // Whoever set the variable for llama-server must not find this server open.
  add_list("--api-key", flags.access.keys, "Keys, one of which a request must bring, with commas between")
      ->envname("LLAMA_API_KEY");
  command.add_option("--api-key-file", flags.key_file, "A file with a key on each line")
      ->type_name("FILE")
      ->check(CLI::ExistingFile);
  add_list("--allowed-hosts", flags.access.hosts, "Names that clients may call this server by, or *");
  add_list("--cors-origins", flags.access.origins,
           "Sites whose pages may call it, such as http://localhost:3000, or *");
  command.add_flag("--webui,!--no-webui,!--no-ui,--ui", flags.page, "Serve the chat page (default: on)");
}

void add_service_flags(CLI::App& command, ServeFlags& flags) {
  const auto add = [&](const char* name, auto& value, const char* help, auto most) {
    command.add_option(name, value, help)->capture_default_str()->check(CLI::Range(decltype(most){0}, most));
  };
  constexpr double kDay = 86400;
  begin_group(command, "Requests");
  command.add_option("-a,--alias", flags.alias, "The model's name in replies (default: its file's)");
  add("--cache-tokens", flags.cache_tokens, "KV cache for all requests (default: -c; 0 fits the memory)",
      kMaxCacheTokens);
  add("--max-queue", flags.max_waiting, "Requests that may wait; more get a 429", server::kMaxConnections / 2);
  add("--stall-seconds", flags.stall_seconds, "A step longer than this makes /health fail", kDay);
  add("--drain-seconds", flags.drain_seconds, "How long requests may go on after SIGTERM", kDay);
  command.add_flag("--cache-prompt,!--no-cache-prompt", flags.defaults.reuse_cache, "Reuse prefixes (default: on)");
  command.add_flag("--prefill-assistant,!--no-prefill-assistant", flags.defaults.continue_assistant,
                   "Continue a last message of the assistant's (default: on)");
}

void add_encoder_flags(CLI::App& command, ServeFlags& flags) {
  begin_group(command, "Encoders");
  command.add_flag("--embedding,--embeddings", flags.embeds, "Not needed: an encoder serves embeddings anyway");
  CLI::Option* ranks = command.add_flag("--rerank,--reranking", flags.ranks, "The same as --pooling rank");
  command.add_option("--pooling", flags.pooling, "Of an encoder's rows (default: the model's)")
      ->check(CLI::IsMember(std::vector<std::string>(kPoolingNames.begin(), kPoolingNames.end())))
      ->each([ranks](const std::string& name) {
        if (ranks->count() > 0 && name != "rank") throw CLI::ValidationError("must be rank with --rerank");
      });
  command.add_option("--embd-normalize", flags.defaults.embedding_norm, "-1 none, 0 to 16 bits, else that p-norm")
      ->check(CLI::Range(-1, 64));
}

}  // namespace

void add_serve(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("serve", "Serve a model over HTTP");
  command.alias("server");
  const auto flags = std::make_shared<ServeFlags>();
  flags->model.add_to(command);
  add_access_flags(command, *flags);
  add_service_flags(command, *flags);
  add_reply_flags(command, flags->reply, flags->context);
  flags->chat_template.add_to(command);
  add_encoder_flags(command, *flags);
  flags->engine.add_to(command);
  flags->sampling.add_to(command);
  flags->grammar.add_to(command);
  flags->speculation.add_to(command);
  add_llama_flags(command);
  command.callback([flags] { serve(*flags); });
}

}  // namespace wayra::cli
