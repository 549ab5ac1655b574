#include <algorithm>

#include "base/error.h"
#include "base/mapped_file.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "cli/help.h"
#include "cli/llama_flags.h"
#include "cli/model_flags.h"
#include "cli/perplexity_report.h"
#include "cli/prompt_input.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::cli {
namespace {

struct PerplexityFlags {
  ModelFlags model;
  EngineFlags engine;
  std::string prompt, text_file, logits_file;
  int context = 512;
  int chunks = -1;
  bool escape = false;
  bool compare = false;
};

ChunkedText read_chunks(const PerplexityFlags& flags, const Tokenizer& tokenizer) {
  std::string source = flags.text_file.empty() ? flags.prompt : read_prompt_file(flags.text_file);
  if (flags.escape) source = unescape(source);
  ChunkedText text{flags.context, tokenizer.encode(source, {.parse_special = false})};
  require(text.chunks() > 0, "the text has {} tokens, too few for one chunk of {}; give more text or lower -c",
          text.tokens.size(), flags.context);
  return text;
}

void check_usage(const PerplexityFlags& flags) {
  flags.engine.split();
  if (flags.chunks == 0) throw CLI::ValidationError("--chunks", "must be above 0, or -1 for all");
  if (!flags.compare && flags.prompt.empty() && flags.text_file.empty()) throw CLI::RequiredError("-f or -p");
}

void perplexity(const PerplexityFlags& flags) {
  check_usage(flags);
  ScorerOptions options{.cache_types = flags.engine.cache_types(),
                        .threads = std::max(flags.engine.device_options.threads, 0)};
  const ModelFile file = open_model_file(flags.model.resolve());
  describe_model(file).require_decoder();
  const Tokenizer tokenizer(file.metadata);
  if (tokenizer.adds_bos()) options.bos = tokenizer.bos();

  std::optional<MappedFile> base_file;
  BaseLogits base;
  if (flags.compare) {
    base = BaseLogits::parse(base_file.emplace(flags.logits_file).bytes(), flags.logits_file);
    options.base = &base;
  }
  ChunkedText text = flags.compare ? base.text : read_chunks(flags, tokenizer);
  const size_t chunks = flags.chunks < 0 ? text.chunks() : std::min<size_t>(text.chunks(), flags.chunks);
  text.tokens.resize(chunks * text.context);

  std::optional<AtomicFile> saved;
  if (!flags.compare && !flags.logits_file.empty()) {
    const auto vocabulary = static_cast<size_t>(describe_model(file).vocabulary);
    options.save = &saved.emplace(flags.logits_file);
    saved->require_space(chunks * text.scored_per_chunk() * BaseLogits::row_bytes(vocabulary));
    saved->write(BaseLogits::header(text, vocabulary));
  }

  ModelLoader loader(flags.engine.loader_options());
  const EngineOptions wanted{.context = text.context, .cache_types = options.cache_types};
  const std::unique_ptr<Model> model = loader.load(file, wanted);
  loader.fit(*model, wanted);
  Scorer scorer(*model, loader.device(), text, options);
  fmt::print(stderr, "scoring {} chunks of {} tokens on {}\n", chunks, text.context, loader.device().info().name);
  PerplexityReport report(flags.compare);
  for (size_t chunk = 0; chunk < chunks; ++chunk) report.add_chunk(scorer.score(chunk));
  if (saved) saved->commit();
  report.finish();
}

}  // namespace

void add_perplexity(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("perplexity", "Measure accuracy, as llama-perplexity does");
  const auto flags = std::make_shared<PerplexityFlags>();
  flags->model.add_to(command);
  begin_group(command, "Text");
  CLI::Option* file = command.add_option("-f,--file", flags->text_file, "The text to predict")->type_name("FILE");
  command.add_option("-p,--prompt", flags->prompt, "The text itself")->excludes(file);
  command.add_flag("-e,--escape,!--no-escape", flags->escape, R"(Read \n, \t, \xHH ... in it (default: off))");
  command.add_option("-c,--ctx-size", flags->context, "Tokens in a chunk (default: 512)")
      ->check(CLI::Range(ChunkedText::kMinContext, kMaxCacheTokens));
  command.add_option("--chunks", flags->chunks, "The most chunks to score (default: all)");
  CLI::Option* base = command
                          .add_option("--kl-divergence-base,--save-all-logits", flags->logits_file,
                                      "The file of logits to write, or with --kl-divergence to read")
                          ->type_name("FILE");
  command.add_flag("--kl-divergence", flags->compare, "Compare with those logits, on the text and chunks stored there")
      ->needs(base);
  command.add_option("-s,--seed")->group("");  // nothing here is random
  flags->engine.add_to(command);
  add_llama_flags(command);
  command.callback([flags] { perplexity(*flags); });
}

}  // namespace wayra::cli
