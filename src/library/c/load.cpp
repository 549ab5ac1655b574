#include <cstddef>
#include <thread>

#include "base/printable.h"
#include "base/thread_pool.h"
#include "device/registry.h"
#include "engine/suggested_sampling.h"
#include "hub/download.h"
#include "hub/environment.h"
#include "library/c/loaded_model.h"

namespace wayra::c {
namespace {

constexpr size_t kFirstOptionsSize = offsetof(wayra_load_options, canceller) + sizeof(void*);
constexpr int kMaxParallel = 128;
constexpr int kMaxWaiting = 1 << 24;  // each is a thread of the caller's

wayra_load_options checked_options(const wayra_load_options* given) {
  wayra_load_options options{};
  read_struct(given, kFirstOptionsSize, &options, sizeof options, "options");
  check((options.path == nullptr) != (options.repository == nullptr), WAYRA_INVALID_ARGUMENT,
        "set either `path` or `repository`");
  const auto check_range = [](const char* name, int value, int most) {
    check(value >= 0 && value <= most, WAYRA_INVALID_ARGUMENT, "`{}` must be from 0 to {}, not {}", name, most, value);
  };
  check_range("context", options.context, kMaxCacheTokens);
  check_range("threads", options.threads, ThreadPool::kMaxThreads);
  check_range("parallel", options.parallel, kMaxParallel);
  check_range("reserved", options.reserved, 0);
  return options;
}

void report(const wayra_load_options& options, const std::string& job, double share) {
  if (options.on_progress != nullptr) options.on_progress(job.c_str(), share, options.user);
  check_wanted(options.canceller, "the load");
}

std::filesystem::path resolve(const wayra_load_options& options) {
  check_wanted(options.canceller, "the load");
  if (options.path != nullptr) return options.path;
  return hub::download_model(options.repository, [&](const hub::Progress& progress) {
    report(options, "downloading " + printable(progress.file),
           progress.total > 0 ? static_cast<double>(progress.done) / static_cast<double>(progress.total) : 1);
  });
}

// The loader keeps its callbacks, and the engine's thread may log; the caller's are for this thread and this load.
LoaderOptions loader_options(const std::shared_ptr<const wayra_load_options>& options) {
  LoaderOptions result{.device = {.threads = options->threads}};
  if (options->device != nullptr && *options->device != 0) result.split.devices = {options->device};
  result.log = [load = std::weak_ptr(options), caller = std::this_thread::get_id()](const std::string& line) {
    const auto given = std::this_thread::get_id() == caller ? load.lock() : nullptr;
    if (given && given->on_log != nullptr) given->on_log(line.c_str(), given->user);
  };
  result.begin_job = [given = *options](const std::string& job) {
    return [given, job](double share) { report(given, job, share); };
  };
  return result;
}

// A template that does not parse still leaves raw prompts.
void read_chat_template(wayra_model& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  try {
    const std::optional<std::string> source = model.file.metadata.text("tokenizer.chat_template");
    require(source.has_value(), "it has no chat template");
    model.chat.emplace(*source, tokenizer.spelling(tokenizer.bos()), tokenizer.spelling(tokenizer.eos()));
  } catch (const Error& error) {
    model.why_no_chat = error.what();
  }
}

}  // namespace
}  // namespace wayra::c

using namespace wayra;

wayra_model::wayra_model(const wayra_load_options& options)
    : file(open_model_file(c::resolve(options))), tokenizer(file.metadata) {
  c::read_chat_template(*this);
  const auto during_load = std::make_shared<const wayra_load_options>(options);
  const LoaderOptions loading = c::loader_options(during_load);
  if (const std::string warning = suggested_sampling_warning(file.metadata); !warning.empty()) loading.log(warning);

  const EngineOptions wanted{
      .context = options.context, .max_sequences = std::max(options.parallel, 1), .share_prefixes = true};
  weights = loader.emplace(loading).load(file, wanted);
  const ModelInfo& model = weights->info();
  device = loader->device().info().name;
  info = {.architecture = model.architecture.c_str(),
          .device = device.c_str(),
          .vocabulary = static_cast<int32_t>(model.vocabulary),
          .has_chat_template = chat ? 1 : 0};
  if (model.encoder) {
    embedder.emplace(*weights, loader->device(), EmbedderOptions{.context = options.context});
    info.context = embedder->context();
    info.embedding_width = embedder->width();
  } else {
    service.emplace(*weights, loader->device(), ServiceOptions{loader->fit(*weights, wanted), c::kMaxWaiting});
    info.context = service->options().context;
  }
}

wayra_status wayra_model_load(const wayra_load_options* options, wayra_model** model) {
  return c::guarded([&] {
    wayra_model*& result = c::output(model, "model");
    const wayra_load_options checked = c::checked_options(options);
    // Two at once would plan with the same free memory. A callback may itself load a model.
    static std::recursive_mutex loading;
    static std::once_flag first;
    const std::scoped_lock lock(loading);
    std::call_once(first, [] { keep_programs_in(hub::user_cache_path("wayra")); });
    result = new wayra_model(checked);
  });
}

void wayra_model_free(wayra_model* model) { delete model; }

wayra_status wayra_model_get_info(const wayra_model* model, const wayra_model_info** info) {
  return c::guarded([&] {
    const wayra_model_info*& result = c::output(info, "info");
    result = &c::non_null(model, "model")->info;
  });
}
