// Reads one input a line from stdin, and prints one line of results for each, for comparison with other
// implementations. An input is a text, a query and a document parted by a tab, or with --ids a list of token ids.

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <iterator>
#include <sstream>

#include "cli/engine_flags.h"
#include "engine/embedder.h"

namespace wayra {
namespace {

struct Job {
  std::string model, pooling;
  std::optional<int> norm;
  bool ids = false;
  cli::EngineFlags engine;
};

EncoderInput parse(const std::string& line, bool ids, const Tokenizer& tokenizer) {
  std::istringstream words(line);
  if (ids) return {{std::istream_iterator<int32_t>(words), {}}};
  const size_t tab = line.find('\t');
  if (tab == std::string::npos) return text_input(tokenizer, line);
  return pair_input(tokenizer, text_input(tokenizer, line.substr(0, tab)), line.substr(tab + 1));
}

void print_results(const Job& job) {
  const ModelFile file = open_model_file(job.model);
  const Tokenizer tokenizer(file.metadata);
  ModelLoader loader(job.engine.loader_options());
  const auto model = loader.load(file, {});
  EmbedderOptions options{.cache_type = job.engine.cache_types().keys};
  for (size_t index = 0; index < kPoolingNames.size(); ++index) {
    if (kPoolingNames[index] == job.pooling) options.pooling = static_cast<Pooling>(index);
  }
  Embedder embedder(*model, loader.device(), options);
  std::vector<EncoderInput> inputs;
  for (std::string line; std::getline(std::cin, line);) inputs.push_back(parse(line, job.ids, tokenizer));
  if (embedder.pooling() == Pooling::rank) return fmt::print("{}\n", fmt::join(embedder.score(inputs), "\n"));
  for (const std::vector<float>& row : embedder.embed(inputs, job.norm)) fmt::print("{}\n", fmt::join(row, " "));
}

}  // namespace
}  // namespace wayra

int main(int argc, char** argv) try {
  wayra::Job job;
  CLI::App app;
  app.add_option("--model", job.model)->required();
  app.add_option("--pooling", job.pooling);
  app.add_option("--norm", job.norm);
  app.add_flag("--ids", job.ids);
  job.engine.add_to(app);
  CLI11_PARSE(app, argc, argv);
  wayra::print_results(job);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
