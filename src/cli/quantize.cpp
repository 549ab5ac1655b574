#include <array>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "base/printable.h"
#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/units.h"
#include "models/model.h"
#include "models/quantize_model.h"

namespace wayra::cli {
namespace {

// llama-quantize's flags that would change the result.
constexpr std::array kUnsupportedFlags{"--imatrix",          "--include-weights", "--exclude-weights", "--tensor-type",
                                       "--tensor-type-file", "--prune-layers",    "--keep-split",      "--override-kv"};

struct QuantizeFlags {
  std::string input, output;
  Mix mix{};
  QuantizeOptions options;
  bool dry_run = false;
};

void print_change(std::FILE* stream, const ModelFile& model, size_t index, Type type) {
  const HostTensor& tensor = model.tensors[index];
  fmt::print(stream, "[{:>4}/{}] {:<32} {:<16} {:>4} -> {}\n", index + 1, model.tensors.size(), printable(tensor.name),
             tensor.shape, tensor.type, type);
}

void quantize(const QuantizeFlags& flags) {
  const ModelFile model = open_model_file(flags.input);
  std::FILE* const log = flags.dry_run ? stdout : stderr;
  size_t bytes = 0;
  int64_t weights = 0;
  const auto report = [&](size_t index, Type type) {
    print_change(log, model, index, type);
    bytes += byte_size(type, model.tensors[index].shape);
    weights += model.tensors[index].shape.elements();
  };
  if (flags.dry_run) {
    const std::vector<Type> types = choose_types(model, flags.mix, flags.options);
    for (size_t index = 0; index < types.size(); ++index) report(index, types[index]);
  } else {
    quantize_model(model, flags.output, flags.mix, flags.options, report);
  }
  fmt::print(log, "{}: {} of weights, {:.2f} bits each\n", flags.output, in_binary_units(bytes),
             bits_each(bytes, weights));
}

void add_type_option(CLI::App& command, const std::string& name, std::optional<Type>& type, const std::string& help) {
  const auto parse = [name, &type](const std::string& text) {
    type = type_from_name(text);
    if (!type || type == Type::I32) throw CLI::ValidationError(name, text + " is not a supported weight type");
  };
  command.add_option_function<std::string>(name, parse, help)->type_name("TYPE");
}

}  // namespace

void add_quantize(CLI::App& app) {
  const auto flags = std::make_shared<QuantizeFlags>();
  QuantizeOptions& options = flags->options;
  CLI::App& command = *app.add_subcommand("quantize", "Convert a model to GGUF, and quantize it");
  const auto parse_mix = [flags](const std::string& name) {
    try {
      flags->mix = find_mix(name);
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  };
  command.add_option("input", flags->input, "A GGUF file, the first of its splits, or a Hugging Face folder")
      ->required();
  command.add_option("output", flags->output, "The GGUF file to write")->required();
  command.add_option_function<std::string>("mix", parse_mix, "One of " + mix_names())->required();
  command.add_option("nthreads", options.threads, "Threads; by default, one for each core")
      ->check(CLI::Range(0, ThreadPool::kMaxThreads));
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
