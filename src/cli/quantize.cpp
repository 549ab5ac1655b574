#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "base/printable.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "cli/commands.h"
#include "formats/imatrix.h"
#include "models/model.h"
#include "models/quantize_model.h"
#include "quant/convert.h"

namespace wayra::cli {
namespace {

// llama-quantize's flags that would change the result.
constexpr std::array kUnsupportedFlags{"--tensor-type", "--tensor-type-file", "--prune-layers", "--keep-split",
                                       "--override-kv"};

struct QuantizeFlags {
  std::string input, output, mix_name, imatrix;
  std::vector<std::string> included, excluded;  // parts of the names of the imatrix's entries
  Mix mix{};
  QuantizeOptions options;
  bool dry_run = false;
};

ModelFile chosen_entries(const QuantizeFlags& flags) {
  ModelFile imatrix = read_imatrix(flags.imatrix);
  std::erase_if(imatrix.tensors, [&](const HostTensor& entry) {
    const auto is_part = [&](const std::string& part) { return entry.name.find(part) != std::string::npos; };
    return flags.included.empty() ? std::ranges::any_of(flags.excluded, is_part)
                                  : std::ranges::none_of(flags.included, is_part);
  });
  require(!imatrix.tensors.empty(), "--include-weights or --exclude-weights leaves no entry of {}", flags.imatrix);
  return imatrix;
}

void print_change(std::FILE* stream, const ModelFile& model, size_t index, const TensorPlan& plan) {
  const HostTensor& tensor = model.tensors[index];
  fmt::print(stream, "[{:>4}/{}] {:<32} {:<16} {:>4} -> {}{}\n", index + 1, model.tensors.size(),
             printable(tensor.name), tensor.shape, tensor.type, plan.type,
             plan.importance != nullptr ? ", with imatrix" : "");
}

// As in llama-quantize, the output may be left out.
void read_positionals(QuantizeFlags& flags) {
  const bool is_short = flags.mix_name.empty();
  if (is_short && (flags.output.ends_with(".gguf") || std::filesystem::is_directory(flags.input))) {
    throw CLI::ValidationError("give the input, the output and a mix, such as: model model.gguf Q4_K_M");
  }
  try {
    flags.mix = find_mix(is_short ? flags.output : flags.mix_name);
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
  if (!is_short) return;
  flags.output = std::filesystem::path(flags.input).replace_filename(fmt::format("ggml-model-{}.gguf", flags.mix.name));
}

void quantize(QuantizeFlags& flags) {
  read_positionals(flags);
  if (!flags.imatrix.empty()) flags.options.imatrix = chosen_entries(flags);
  const ModelFile model = open_model_file(flags.input);
  std::FILE* const log = flags.dry_run ? stdout : stderr;
  size_t bytes = 0;
  int64_t weights = 0;
  const auto report = [&](size_t index, const TensorPlan& plan) {
    print_change(log, model, index, plan);
    bytes += byte_size(plan.type, model.tensors[index].shape);
    weights += model.tensors[index].shape.elements();
  };
  if (flags.dry_run) {
    const std::vector<TensorPlan> plans = plan_tensors(model, flags.mix, flags.options);
    for (size_t index = 0; index < plans.size(); ++index) report(index, plans[index]);
  } else {
    quantize_model(model, flags.output, flags.mix, flags.options, report);
  }
  fmt::print(log, "{}: {} of weights, {:.2f} bits each\n", flags.output, in_binary_units(bytes),
             bits_each(bytes, weights));
}

void add_type_option(CLI::App& command, const std::string& name, std::optional<Type>& type, const std::string& help) {
  const auto parse = [name, &type](const std::string& text) {
    type = type_from_name(text);
    if (!type || !can_quantize(*type)) throw CLI::ValidationError(name, text + " is not a type that can be written");
  };
  command.add_option_function<std::string>(name, parse, help)->type_name("TYPE");
}

}  // namespace

void add_quantize(CLI::App& app) {
  const auto flags = std::make_shared<QuantizeFlags>();
  QuantizeOptions& options = flags->options;
  CLI::App& command = *app.add_subcommand("quantize", "Convert a model to GGUF, and quantize it");
  command.add_option("input", flags->input, "A GGUF file, the first of its splits, or a Hugging Face folder")
      ->required();
  command
      .add_option("output", flags->output, "The GGUF file to write (default: ggml-model-MIX.gguf beside a GGUF input)")
      ->required();
  command.add_option("mix", flags->mix_name, "One of " + mix_names());
  command.usage("wayra quantize [FLAGS] input [output] mix [nthreads]");
  command.add_option("nthreads", options.threads, "Threads; by default, one for each core")
      ->check(CLI::Range(0, ThreadPool::kMaxThreads));
  CLI::Option* imatrix =
      command
          .add_option("--imatrix", flags->imatrix, "A file from llama-imatrix, which says which columns matter most")
          ->type_name("FILE");
  const auto add_filter = [&](const std::string& name, std::vector<std::string>& parts, const std::string& help) {
    return command.add_option(name, parts, help)
        ->take_all()
        ->type_name("TEXT")
        ->allow_extra_args(false)
        ->needs(imatrix);
  };
  add_filter("--include-weights", flags->included, "Use the imatrix only for tensors whose names hold this")
      ->excludes(add_filter("--exclude-weights", flags->excluded, "Use no imatrix for tensors whose names hold this"));
  command.add_flag("--pure", options.pure, "Give no tensor more bits than the mix's own type");
  command.add_flag("--allow-requantize", options.allow_requantize, "Convert tensors that are already quantized");
  command.add_flag("--leave-output-tensor", options.leave_output, "Keep the type of output.weight");
  add_type_option(command, "--output-tensor-type", options.output_type, "The type of output.weight");
  add_type_option(command, "--token-embedding-type", options.embedding_type, "The type of token_embd.weight");
  command.add_flag("--dry-run", flags->dry_run, "Print the types and the size, and write nothing");
  for (const std::string name : kUnsupportedFlags) {
    const auto refuse = [name](const std::string& /*value*/) {
      throw CLI::ValidationError(name + " is not supported");
    };
    command.add_option_function<std::string>(name, refuse)->expected(0, 1)->trigger_on_parse()->group("");
  }
  command.callback([flags] { quantize(*flags); });
}

}  // namespace wayra::cli
