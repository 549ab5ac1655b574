#include "engine/memory_plan.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "device/device_group.h"
#include "models/placement.h"

namespace wayra {
namespace {

// Past these, more sequences in a step give few more tokens a second.
constexpr int kAcceleratorSequences = 128;
constexpr int kHostSequences = 32;

constexpr size_t kMarginBytes = size_t{768} << 20;

// What one chat needs: two snapshots near the end of its prompt, and two of its reply. Each pair shares most pages.
constexpr int kChatStates = 4;
constexpr int kChatWindows = 2;
// Idle sequences leave their room to snapshots. When all run, one in this many still has room for one.
constexpr int kSequencesPerSnapshot = 4;

// The greatest number from 1 to `most` that `fits`, or 1.
int greatest(int most, const std::function<bool(int)>& fits) {
  int least = 1;
  while (least < most) {
    const int middle = least + (most - least + 1) / 2;
    if (fits(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

int kept_sequences(const EngineOptions& options) {
  return std::max(options.kept_sequences, options.max_sequences / kSequencesPerSnapshot);
}

// Enough that no running sequence ever waits for a page. Neither a window nor a step need begin where a page does.
int64_t window_pool(const ModelInfo& model, const EngineOptions& options, int prefill_chunk) {
  const int window = widest_window(model);
  if (window == 0) return 0;
  const RunnerOptions sizes{.context = options.context, .max_sequences = options.max_sequences};
  const int64_t windows = options.max_sequences + kept_sequences(options) + kChatWindows;
  return windows * (pages_for(window) + 2) + pages_for(sizes.max_tokens(prefill_chunk));
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Model& model, Device& device, const EngineOptions& options)
      : model_(model), device_(device), chunk_(device.info().prefill_chunk), longest_(longest_context(options)) {
    measure(options);
  }

  int longest() const { return longest_; }
  size_t working_bytes() const { return working_; }

  std::vector<size_t> cache_bytes(const EngineOptions& options) const {
    const RunnerOptions sizes = runner_options(model_.info(), options, chunk_);
    std::vector<size_t> bytes = bytes_by_member(sizes);
    if (const Model* draft = options.speculation.draft) {
      bytes[0] += wayra::cache_bytes(draft->info(), draft_runner_options(sizes).cache_sizes());
    }
    return bytes;
  }

  // Within `1 / divisor` of the room, after the margin.
  bool fits(const EngineOptions& options, size_t divisor = 1) const {
    const std::vector<size_t> bytes = cache_bytes(options);
    for (size_t member = 0; member < members_.size(); ++member) {
      const size_t room = members_[member].free_bytes;
      if (bytes[member] > (room - std::min(margin_bytes(members_[member]), room / 2)) / divisor) return false;
    }
    return true;
  }

  // Windows and states are set aside for each sequence. They get at most half of the room, and leave a cache of a
  // given size its own.
  int fitting_sequences(const EngineOptions& options) const {
    if (widest_window(model_.info()) == 0 && !is_recurrent(model_.info())) return options.max_sequences;
    const int given_pages = std::max(options.pages, pages_for(options.context));
    return greatest(options.max_sequences, [&](int sequences) {
      EngineOptions trial = options;
      trial.max_sequences = sequences;
      trial.context = longest_;
      trial.pages = given_pages;
      if (given_pages > 0 && !fits(trial)) return false;
      const int most = options.pages > 0 ? options.pages : pages_for(kMaxCacheTokens);
      trial.pages = static_cast<int>(std::min<int64_t>(
          {window_pool(model_.info(), trial, chunk_), int64_t{sequences} * pages_for(longest_), most}));
      return fits(trial, 2);
    });
  }

  // Of a cache that holds one context.
  int fitting_context(EngineOptions options, int most) const {
    const auto context = [&](int pages) { return std::min(pages * kPageTokens, most); };
    return context(greatest(pages_for(most), [&](int pages) {
      options.context = context(pages);
      options.pages = pages;
      return fits(options);
    }));
  }

  // The host takes memory only as it is touched, so there a cache that is too large would fail much later.
  void require_room(const EngineOptions& options) const {
    const std::vector<size_t> bytes = cache_bytes(options);
    for (size_t member = 0; member < members_.size(); ++member) {
      const DeviceInfo& info = members_[member];
      if (bytes[member] <= info.free_bytes) continue;
      fail(
          "a KV cache of {} tokens takes {} MiB, but {} has {} MiB of memory free; lower the context size (-c) to {} "
          "or less",
          int64_t{options.pages} * kPageTokens, bytes[member] >> 20, info.name, info.free_bytes >> 20,
          fitting_context(options, options.context));
    }
  }

 private:
  int longest_context(const EngineOptions& options) const {
    if (options.context > 0) return options.context;
    int64_t context = std::min<int64_t>(model_.info().trained_context, kMaxCacheTokens);
    if (options.pages > 0) context = std::min(context, int64_t{options.pages} * kPageTokens);
    if (const Model* draft = options.speculation.draft; draft != nullptr && draft->info().learned_positions) {
      context = std::min(context, draft->info().trained_context);
    }
    return static_cast<int>(context);
  }

  std::vector<DeviceInfo> survey() const {
    const Placement* placement = model_.placement();
    if (placement == nullptr) return {device_.info()};
    std::vector<DeviceInfo> members;
    members.reserve(placement->devices->size());
    for (int member = 0; member < placement->devices->size(); ++member) {
      members.push_back(placement->devices->info(member));
    }
    return members;
  }

  std::vector<size_t> bytes_by_member(const RunnerOptions& sizes) const {
    std::vector<size_t> bytes(members_.size());
    const Placement* placement = model_.placement();
    const std::vector<LayerMemory>& layers = model_.info().layers;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      bytes[placement != nullptr ? placement->layers[layer] : 0] +=
          wayra::cache_bytes(layers[layer], sizes.cache_sizes());
    }
    return bytes;
  }

  // Runners with the largest step and little else show what each device has left, its own workspace taken out.
  void measure(EngineOptions options) {
    members_ = survey();
    const auto probe = [&](RunnerOptions sizes) {
      sizes.context = std::min(longest_, ceil_div(chunk_, sizes.max_sequences));
      sizes.pages = pages_for(sizes.context);
      sizes.window_pages = 0;
      sizes.state_slots = 1;
      return sizes;
    };
    if (const Model* draft = options.speculation.draft) {
      working_ = Runner(*draft, device_, probe({.cache_types = options.cache_types})).working_bytes();
    }
    options.context = longest_;
    const RunnerOptions sizes = probe(runner_options(model_.info(), options, chunk_));
    Runner runner(model_, device_, sizes);
    runner.prepare();
    working_ += runner.working_bytes();
    const std::vector<size_t> probe_cache = bytes_by_member(sizes);
    const std::vector<DeviceInfo> after = survey();
    for (size_t member = 0; member < members_.size(); ++member) {
      size_t& room = members_[member].free_bytes;
      room = std::min(room - std::min(room, working_), after[member].free_bytes + probe_cache[member]);
    }
  }

  const Model& model_;
  Device& device_;
  int chunk_, longest_;
  size_t working_ = 0;
  std::vector<DeviceInfo> members_;  // whose free bytes are the room for caches
};

}  // namespace

RunnerOptions runner_options(const ModelInfo& model, const EngineOptions& options, int prefill_chunk) {
  RunnerOptions sizes{.context = options.context,
                      .pages = options.pages,
                      .max_sequences = options.max_sequences,
                      .max_outputs = options.speculation.enabled() ? kMaxVerifiedRows : 1,
                      .cache_types = options.cache_types};
  const int drafts = options.speculation.enabled() ? std::min(options.speculation.max_tokens, kMaxVerifiedRows - 1) : 0;
  sizes.state_slots = is_recurrent(model) ? options.max_sequences + drafts + kept_sequences(options) + kChatStates : 0;
  const int64_t window_pages = window_pool(model, options, prefill_chunk);
  if (window_pages < std::max(options.pages, pages_for(options.context)))
    sizes.window_pages = static_cast<int>(window_pages);
  return sizes;
}

// The last slot is for the states after guessed tokens.
RunnerOptions draft_runner_options(const RunnerOptions& main) {
  return {.context = main.context,
          .pages = main.pages,
          .cache_types = main.cache_types,
          .state_slots = main.max_sequences + 1};
}

size_t margin_bytes(const DeviceInfo& device) {
  return std::min(kMarginBytes, std::max(device.total_bytes, device.free_bytes) / 8);
}

MemoryPlan plan_memory(const Model& model, Device& device, EngineOptions options) {
  const bool chooses_sequences = options.max_sequences == 0;
  if (chooses_sequences) options.max_sequences = device.info().asynchronous ? kAcceleratorSequences : kHostSequences;
  const MemoryPlanner planner(model, device, options);
  if (chooses_sequences) options.max_sequences = planner.fitting_sequences(options);
  if (options.context == 0) {
    options.context = options.pages > 0 ? planner.longest() : planner.fitting_context(options, planner.longest());
  }
  if (options.pages == 0) {
    const int fitting = greatest(pages_for(kMaxCacheTokens), [&](int pages) {
      EngineOptions trial = options;
      trial.pages = pages;
      return planner.fits(trial);
    });
    const int64_t one_context = pages_for(options.context);
    options.pages =
        static_cast<int>(std::max(one_context, std::min<int64_t>(fitting / 2, one_context * options.max_sequences)));
  }
  planner.require_room(options);
  return {options, planner.cache_bytes(options), planner.working_bytes()};
}

}  // namespace wayra
