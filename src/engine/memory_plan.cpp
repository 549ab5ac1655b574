#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "engine/speculator.h"

namespace wayra {
namespace {

// Past these, more sequences in a step give few more tokens a second.
constexpr int kAcceleratorSequences = 128;
constexpr int kHostSequences = 32;

// For executables, the back end's own workspace, and whatever else uses the device.
constexpr size_t kMarginBytes = size_t{768} << 20;

// Everything but the cache, measured on a runner with the largest step and little else.
size_t working_bytes(const Model& model, Device& device, RunnerOptions options) {
  options.context = static_cast<int>(std::min<int64_t>(device.info().prefill_chunk, model.info().trained_context));
  options.pages = 0;
  return Runner(model, device, options).working_bytes();
}

size_t bytes_per_page(const Model& model, const EngineOptions& options) {
  const Model* draft = options.speculation.draft;
  return page_bytes(model.info(), options.cache_types) +
         (draft != nullptr ? page_bytes(draft->info(), options.cache_types) : 0);
}

int64_t fitting_pages(const Model& model, Device& device, const EngineOptions& options) {
  size_t free_bytes = device.info().free_bytes;
  size_t working = working_bytes(model, device, runner_options(options));
  if (const Model* draft = options.speculation.draft) {
    working += working_bytes(*draft, device, {.cache_types = options.cache_types});
  }
  free_bytes -= std::min(free_bytes, working);
  free_bytes -= std::min(kMarginBytes, free_bytes / 2);
  return static_cast<int64_t>(
      std::clamp<size_t>(free_bytes / bytes_per_page(model, options), 1, pages_for(kMaxCacheTokens)));
}

}  // namespace

RunnerOptions runner_options(const EngineOptions& options) {
  return {.context = options.context,
          .pages = options.pages,
          .max_sequences = options.max_sequences,
          .max_outputs = options.speculation.enabled() ? kMaxVerifiedRows : 1,
          .cache_types = options.cache_types};
}

EngineOptions plan_memory(const Model& model, Device& device, EngineOptions options) {
  if (options.max_sequences == 0) {
    options.max_sequences = device.info().asynchronous ? kAcceleratorSequences : kHostSequences;
  }
  const int64_t fitting = fitting_pages(model, device, options);
  const int64_t pages = options.pages > 0 ? options.pages : fitting;
  if (options.context == 0) {
    int64_t context = std::min(pages * kPageTokens, model.info().trained_context);
    if (const Model* draft = options.speculation.draft; draft != nullptr && draft->info().learned_positions) {
      context = std::min(context, draft->info().trained_context);
    }
    options.context = static_cast<int>(context);
  }
  if (options.pages == 0) {
    const int64_t one_context = pages_for(options.context);
    options.pages = static_cast<int>(std::max(one_context, std::min(pages / 2, one_context * options.max_sequences)));
  }
  // The host takes memory only as it is touched, so there a cache that is too large would fail much later.
  const size_t bytes = static_cast<size_t>(options.pages) * bytes_per_page(model, options);
  const DeviceInfo info = device.info();
  require(bytes <= info.free_bytes,
          "a KV cache of {} tokens takes {} MiB, but {} has {} MiB of memory free; lower the context size (-c) to {} "
          "or less",
          int64_t{options.pages} * kPageTokens, bytes >> 20, info.name, info.free_bytes >> 20, fitting * kPageTokens);
  return options;
}

}  // namespace wayra
