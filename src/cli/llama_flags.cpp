#include "cli/llama_flags.h"

#include <fmt/format.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace wayra::cli {
namespace {

constexpr std::string_view kTuningSwitches =
    "--jinja,--mlock,--no-mmap,--dio,--direct-io,--ndio,--no-direct-io,--repack,--nr,--no-repack,--no-host,--kvo,"
    "--kv-offload,--nkvo,--no-kv-offload,--op-offload,--no-op-offload,--nopo,--kvu,--kv-unified,--no-kvu,"
    "--no-kv-unified,--swa-full,--warmup,--no-warmup,--perf,--no-perf,--bs,--backend-sampling,--no-context-shift,"
    "--no-display-prompt,--simple-io,--log-disable,--log-prefix,--no-log-prefix,--log-timestamps,--no-log-timestamps,"
    "-v,--verbose,--progress,--mmap,--mmp,--fa,--flash-attn,--fit,--co,--color,--log-colors,"
    "--metrics,--cb,--cont-batching,--nocb,--no-cont-batching,--slots,--no-slots,--cache-idle-slots,"
    "--no-cache-idle-slots,--no-mmproj,--no-mmproj-auto,--no-mmproj-offload,--log-verbose,--verbose-prompt,--show-"
    "timings,--no-show-timings,--check-tensors,--no-skip-chat-parsing";

// The last two lines have no effect while the samplers they belong to are off.
constexpr std::string_view kTuningOptions =
    "-b,--batch-size,--ub,--ubatch-size,--tb,--threads-batch,-C,--cpu-mask,--Cr,--cpu-range,--Cb,--cpu-mask-batch,"
    "--Crb,--cpu-range-batch,--cpu-strict,--cpu-strict-batch,--prio,--prio-batch,--poll,--poll-batch,--numa,--np,"
    "--parallel,--dt,--defrag-thold,--lm,--load-mode,--lzm,--lazy-mode,--moe-cache-mib,--ncffn,--n-cpu-ffn,--cms,--"
    "checkpoint-min-step,"
    "--fitt,--fit-target,--fitc,--fit-ctx,--lv,--verbosity,--log-verbosity,--keep,--cram,--cache-ram,"
    "--threads-http,--to,--timeout,--cache-reuse,--sps,--slot-prompt-similarity,--ctxcp,--ctx-checkpoints,"
    "--swa-checkpoints,--tags,"
    "--xtc-threshold,--dry-base,--dry-allowed-length,--dry-penalty-last-n,--dry-sequence-breaker,--adaptive-decay,"
    "--dynatemp-exp,--mirostat-lr,--mirostat-ent";

struct Missing {
  std::string_view names;
  std::optional<double> off;  // the value that asks for nothing
  std::string_view advice = "leave it out";
};

constexpr Missing kMissing[] = {
    {"--mirostat,--xtc-probability,--dry-multiplier,--dynatemp-range,--ppl-stride,--ppl-output-type,--yarn-orig-ctx,"
     "--embd,--embeddings",
     0},
    {"--top-nsigma,--top-n-sigma,--adaptive-target,--yarn-ext-factor,--yarn-attn-factor,"
     "--yarn-beta-slow,--yarn-beta-fast",
     -1},
    {"--gan,--grp-attn-n", 1},
    {"--reasoning-budget", -1, "-rea off turns reasoning off"},
    {"--samplers,--sampler-seq,--sampling-seq",
     {},
     "the order is penalties, top-k, typical, top-p, min-p, temperature"},
    {"--mm,--mmproj,--mmu,--mmproj-url,--image,--audio,--video,--media-path", {}, "Wayra takes text only"},
    {"--mu,--model-url,--dr,--docker-repo,--hff,--hf-file", {}, "use -m, or -hf owner/name:FILE"},
    {"--models-dir,--models-preset,--models-max", {}, "start a server for each model"},
    {"--ssl-key-file,--ssl-cert-file,--api-prefix", {}, "put a proxy before the server"},
    {"--log-file", {}, "redirect stderr"},
    {"--mli,--multiline-input", {}, "pasted lines stay together, and a typed one that ends in a backslash goes on"},
    {"--rope-scaling,--rope-scale,--rope-freq-base,--rope-freq-scale,--override-kv,--lora-init-without-apply,"
     "--control-vector,--control-vector-scaled,--context-shift,--in-prefix,--in-prefix-bos,--in-suffix,--no-jinja,"
     "--prompt-cache,--md,--model-draft,--bf,--binary-file,--hellaswag,--winogrande,--multiple-choice,--path,--props,"
     "--slot-save-path,--sleep-idle-seconds,--skip-chat-parsing,--spm-infill,--tools,--reuse-port,--rpc"},
};

// Hidden options, one for each name that is still free.
std::vector<CLI::Option*> add_each(CLI::App& command, std::string_view names) {
  std::vector<CLI::Option*> options;
  for (const std::string& name : CLI::detail::split(std::string(names), ',')) {
    if (command.get_option_no_throw(name) == nullptr) options.push_back(command.add_option(name)->group(""));
  }
  return options;
}

// Any other word after a switch is a stray one. llama-bench takes lists.
std::string check_state(const std::string& value) {
  for (const std::string& state : CLI::detail::split(value, ',')) {
    if (!CLI::IsMember({"", "0", "1", "on", "off", "auto", "true", "false", "enabled", "disabled"})(state).empty()) {
      return "'" + value + "' is not on, off or auto";
    }
  }
  return "";
}

void add_missing(CLI::App& command, const Missing& missing) {
  for (CLI::Option* option : add_each(command, missing.names)) {
    if (!missing.off) option->expected(0, 1)->default_str("on");  // CLI11 checks no empty value
    option->each([name = "--" + option->get_single_name(), &missing](const std::string& value) {
      double number = 0;
      if (missing.off && CLI::detail::lexical_cast(value, number) && number == *missing.off) return;
      throw CLI::ParseError(fmt::format("llama.cpp's {} is not implemented; {}", name, missing.advice),
                            CLI::ExitCodes::ValidationError);
    });
  }
}

}  // namespace

void add_ignored_options(CLI::App& command, std::string_view names) { add_each(command, names); }

void add_llama_flags(CLI::App& command) {
  // llama-bench gives its switches a value, as the other programs do for a few.
  for (CLI::Option* option : add_each(command, kTuningSwitches)) option->expected(0, 1)->check(check_state);
  add_each(command, kTuningOptions);
  for (const Missing& missing : kMissing) add_missing(command, missing);
}

}  // namespace wayra::cli
