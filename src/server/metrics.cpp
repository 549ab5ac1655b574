#include "server/metrics.h"

#include <algorithm>

namespace wayra::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

double ratio(auto part, auto whole) { return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0; }

}  // namespace

void Histogram::add(double seconds) {
  ++counts_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum_ += seconds;
}

std::string Histogram::to_prometheus(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  int64_t count = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    count += counts_[i];
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, i < kBounds.size() ? fmt::to_string(kBounds[i]) : "+Inf",
                        count);
  }
  return text + fmt::format("{0}_sum {1}\n{0}_count {2}\n", name, sum_.load(), count);
}

std::string to_prometheus(const ServiceMetrics& metrics, const Latencies& latencies) {
  std::string text;
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    text += heading(name, name.ends_with("_total") ? "counter" : "gauge", help) + fmt::format("{} {}\n", name, value);
  };
  add("llamacpp:prompt_tokens_total", metrics.prompt_tokens, "Prompt tokens computed.");
  add("llamacpp:prompt_seconds_total", metrics.prompt_seconds, "Time on prompts, summed over requests.");
  add("llamacpp:prompt_tokens_seconds", ratio(metrics.prompt_tokens, metrics.prompt_seconds),
      "Mean prompt tokens a second of a request.");
  add("llamacpp:tokens_predicted_total", metrics.generated_tokens, "Tokens generated.");
  add("llamacpp:tokens_predicted_seconds_total", metrics.generation_seconds, "Time generating, summed over requests.");
  add("llamacpp:predicted_tokens_seconds", ratio(metrics.generated_tokens, metrics.generation_seconds),
      "Mean generated tokens a second of a request.");
  add("llamacpp:requests_processing", metrics.running, "Requests running.");
  add("llamacpp:requests_deferred", metrics.waiting, "Requests waiting.");
  add("llamacpp:n_decode_total", metrics.steps, "Steps of the engine.");
  add("llamacpp:n_busy_slots_per_decode", ratio(metrics.step_sequences, metrics.steps), "Mean requests in a step.");
  add("llamacpp:kv_cache_usage_ratio", ratio(metrics.used_pages, metrics.pages), "Share of KV pages held by requests.");
  add("llamacpp:spec_decode_num_draft_tokens_total", metrics.drafted_tokens, "Tokens drafted.");
  add("llamacpp:spec_decode_num_accepted_tokens_total", metrics.accepted_draft_tokens, "Drafted tokens accepted.");
  add("wayra:requests_total", metrics.requests, "Requests that have ended, in any way.");
  add("wayra:preemptions_total", metrics.preemptions, "Times that a request gave up its KV pages to another.");
  add("wayra:kv_pages", metrics.pages, "KV pages in all.");
  add("wayra:kv_pages_used", metrics.used_pages, "KV pages held by requests.");
  add("wayra:kv_pages_cached", metrics.cached_pages, "KV pages held only for their prefixes.");
  add("wayra:cached_tokens_total", metrics.cached_tokens, "Prompt tokens found in the cache.");
  add("wayra:cache_hit_ratio", ratio(metrics.cached_tokens, metrics.cached_tokens + metrics.prompt_tokens),
      "Share of prompt tokens found in the cache.");
  return text + latencies.first_token.to_prometheus("wayra:time_to_first_token_seconds", "From submission.") +
         latencies.between_tokens.to_prometheus("wayra:time_between_tokens_seconds", "Within a reply.");
}

}  // namespace wayra::server
