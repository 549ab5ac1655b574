// Writes a model's logits for given token ids, as raw f32 rows, for comparison with other implementations.

#include <CLI/CLI.hpp>
#include <fstream>
#include <numeric>

#include "base/error.h"
#include "base/portable.h"
#include "device/registry.h"
#include "engine/runner.h"

namespace wayra {
namespace {

struct Job {
  std::string model, output, device, cache = "f32", value_cache;
  std::vector<int32_t> tokens;
  int chunk = 512;
  int decode = 0;
  int first_output = 0;
  DeviceOptions options;
};

void write_logits(const Job& job) {
  const auto device = open_device(job.device, job.options);
  const auto model = load_model(open_model_file(job.model), *device);
  const auto count = static_cast<int>(job.tokens.size());
  const CacheTypes types{type_from_name(job.cache).value(),
                         type_from_name(job.value_cache.empty() ? job.cache : job.value_cache).value()};
  Runner runner(*model, *device, {.context = count, .max_outputs = job.chunk, .cache_types = types});
  // In reverse, so that a back end that ignored the page table would be caught.
  std::vector<int32_t> pages(ceil_div(count, kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);

  std::ofstream out(job.output, std::ios::binary);
  const int prompt = count - job.decode;
  for (int position = 0; position < count;) {
    const int length = position < prompt ? std::min({job.chunk, runner.max_tokens(), prompt - position}) : 1;
    const SequenceInput sequence{.tokens = std::span(job.tokens).subspan(position, length),
                                 .position = position,
                                 .pages = pages,
                                 .outputs = std::clamp(position + length - job.first_output, 0, length)};
    StepResult result = runner.run({position < prompt ? Phase::prefill : Phase::decode, {sequence}});
    for (int output = 0; output < sequence.outputs; ++output) {
      const std::span<float> logits = result.logits(output);
      out.write(reinterpret_cast<const char*>(logits.data()), static_cast<std::streamsize>(logits.size_bytes()));
    }
    position += length;
  }
  require(out.flush().good(), "cannot write {}", job.output);
}

}  // namespace
}  // namespace wayra

int main(int argc, char** argv) try {
  wayra::Job job;
  CLI::App app;
  app.add_option("--model", job.model)->required();
  app.add_option("--output", job.output)->required();
  app.add_option("--tokens", job.tokens)->required()->delimiter(',');
  app.add_option("--device", job.device);
  app.add_option("--cache", job.cache);
  app.add_option("--value-cache", job.value_cache, "If it differs from that of the keys");
  app.add_option("--chunk", job.chunk, "Prompt tokens in a step");
  app.add_option("--decode", job.decode, "How many of the last tokens are fed as decode steps");
  app.add_option("--first-output", job.first_output, "The first position whose logits are wanted");
  app.add_option("--threads", job.options.threads);
  app.add_option("--subgroup-width", job.options.subgroup_width);
  app.add_flag("!--no-pdl", job.options.pdl);
  app.add_flag("--baseline-gpu", job.options.baseline_gpu);
  app.add_flag("--deterministic", job.options.deterministic);
  CLI11_PARSE(app, argc, argv);
  wayra::write_logits(job);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
