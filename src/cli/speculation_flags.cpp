#include "cli/speculation_flags.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/printable.h"
#include "cli/help.h"
#include "cli/llama_flags.h"

namespace wayra::cli {
namespace {

// Models of one family pad their vocabularies to different sizes.
constexpr int64_t kMaxPaddingTokens = 256;

constexpr std::string_view kTuningOptions =
    "--spec-draft-p-min,--draft-p-min,--spec-draft-p-split,--draft-p-split,--spec-draft-ngl,--ngld,--gpu-layers-draft,"
    "--n-gpu-layers-draft,--spec-draft-device,--devd,--device-draft,--spec-draft-threads,--td,--threads-draft,"
    "--spec-draft-threads-batch,--tbd,--threads-batch-draft,--spec-draft-type-k,--ctkd,--cache-type-k-draft,"
    "--spec-draft-type-v,--ctvd,--cache-type-v-draft,--cd,--ctx-size-draft,--spec-ngram-mod-n-min,"
    "--spec-ngram-mod-n-max,--spec-ngram-mod-n-match,--spec-ngram-simple-size-n,--spec-ngram-simple-size-m,"
    "--spec-ngram-simple-min-hits,--spec-ngram-map-k-size-n,--spec-ngram-map-k-size-m,--spec-ngram-map-k-min-hits,"
    "--spec-ngram-map-k4v-size-n,--spec-ngram-map-k4v-size-m,--spec-ngram-map-k4v-min-hits,--lcs,--lookup-cache-static,"
    "--lcd,--lookup-cache-dynamic,--otd,--override-tensor-draft,--ncmoed,--n-cpu-moe-draft";

void check_vocabulary(const Tokenizer& main, const Tokenizer& draft) {
  constexpr const char* kAdvice = "choose a draft model with the same tokenizer, or use --spec-type ngram-simple";
  require(std::abs(main.size() - draft.size()) <= kMaxPaddingTokens,
          "the draft model's vocabulary has {} tokens but the model's has {}; {}", draft.size(), main.size(), kAdvice);
  for (TokenId token = 0; token < std::min(main.size(), draft.size()); ++token) {
    if (main.bytes(token) == draft.bytes(token) || main.is_control(token) || draft.is_control(token)) continue;
    fail("token {} is '{}' in the draft model's vocabulary but '{}' in the model's; {}", token,
         printable(draft.bytes(token)), printable(main.bytes(token)), kAdvice);
  }
}

}  // namespace

void SpeculationFlags::add_to(CLI::App& command) {
  begin_group(command, "Speculation");
  CLI::Option* local = command.add_option("--md,--model-draft,--spec-draft-model", draft.path,
                                          "A small model with the same tokenizer, to guess tokens ahead");
  command.add_option("--hfd,--hfrd,--hf-repo-draft,--spec-draft-hf", draft.repository, "The same, from Hugging Face")
      ->type_name("NAME")
      ->excludes(local->type_name("PATH"));
  command.add_option("--spec-type", types, "ngram-simple, or any ngram type, guesses from the text so far")
      ->delimiter(',')
      ->take_all()
      ->check(CLI::IsMember(
                  {"none", "draft-simple", "ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"})
                  .description(""));
  command.add_flag("--spec-default", default_type, "The same as --spec-type ngram-simple");
  command
      .add_option("--spec-draft-n-max,--draft-max,--draft-n,--draft", options.max_tokens,
                  "The most tokens in a guess (default and limit: 7)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--spec-draft-n-min,--draft-min,--draft-n-min", options.min_tokens, "Make no shorter guess")
      ->check(CLI::NonNegativeNumber);
  add_ignored_options(command, kTuningOptions);
}

Speculation SpeculationFlags::load(const Tokenizer& tokenizer, ModelLoader& loader) const {
  Speculation speculation{.options = options};
  const auto is_lookup = [](const std::string& type) { return type.starts_with("ngram"); };
  speculation.options.lookup = default_type || std::ranges::any_of(types, is_lookup);
  if (draft.path.empty() && draft.repository.empty()) {
    if (std::ranges::count(types, "draft-simple") > 0) throw CLI::ValidationError("--spec-type draft-simple needs -md");
    return speculation;
  }
  const ModelFile file = open_model_file(draft.resolve());
  check_vocabulary(tokenizer, Tokenizer(file.metadata));
  speculation.draft = loader.load_draft(file);
  speculation.options.draft = speculation.draft.get();
  return speculation;
}

}  // namespace wayra::cli
