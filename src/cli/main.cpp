#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <new>
#include <string>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "device/registry.h"
#include "hub/environment.h"

namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

constexpr const char* kExamples = R"(Examples:
  wayra run -hf HuggingFaceTB/SmolLM2-360M-Instruct
  wayra run -m model.gguf -p "Why is the sky blue?"
  wayra serve -m model.gguf

`wayra COMMAND --help` lists a command's flags, which are those of llama.cpp.)";

void add_commands(CLI::App& app) {
  using namespace wayra::cli;
  for (const auto add : {add_run, add_serve, add_bench, add_perplexity, add_tokenize, add_quantize, add_download,
                         add_inspect, add_devices, add_ops}) {
    add(app);
  }
  for (CLI::App* command : app.get_subcommands({})) {
    command->get_help_ptr()->group("");
    command->set_version_flag("--version", WAYRA_VERSION)->group("");
  }
  app.get_subcommand("serve")->footer("A variable such as LLAMA_ARG_CTX_SIZE counts as the flag of that name.");
  app.set_version_flag("--version", WAYRA_VERSION, "Print the version");
  app.footer(kExamples);
  app.require_subcommand(1);
}

void explain_usage(const CLI::App* command, const CLI::Error& error) {
  const CLI::Option* model = command != nullptr ? command->get_option_no_throw("-m") : nullptr;
  const bool lacks_model = model != nullptr && model->count() == 0 && error.get_name() == "ExtrasError";
  fmt::print(stderr, "error: {}{}\nSee `wayra {}--help`.\n", error.what(), lacks_model ? "; -m names the model" : "",
             command != nullptr ? command->get_name() + " " : "");
}

int run_command(int argc, char** argv) {
  wayra::keep_programs_in(wayra::hub::user_cache_path("wayra"));
  CLI::App app("Runs GGUF and Hugging Face language models.", "wayra");
  wayra::cli::set_help_format(app);
  app.option_defaults()->take_last();
  add_commands(app);
  try {
    app.parse(wayra::cli::arguments_to_parse(app, {argv + 1, argv + argc}));
  } catch (const CLI::RuntimeError&) {
    return kFailure;  // the command has said why
  } catch (const CLI::Success& done) {
    app.exit(done);
  } catch (const CLI::Error& error) {
    explain_usage(app.get_subcommand_no_throw(argv[1]), error);
    return kWrongUsage;
  }
  return argc > 1 ? 0 : kWrongUsage;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_command(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return kFailure;
}
