#include <algorithm>
#include <cctype>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "device/registry.h"
#include "hub/environment.h"

namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

// CLI11 would read llama.cpp's -ngl as -n gl, so such flags are declared with two dashes and get their second one here.
// It takes its arguments last first.
std::vector<std::string> arguments_to_parse(const CLI::App& app, std::vector<std::string> arguments) {
  const CLI::App* command = arguments.empty() ? nullptr : app.get_subcommand_no_throw(arguments[0]);
  for (size_t index = 1; command != nullptr && index < arguments.size() && arguments[index] != "--"; ++index) {
    std::string& word = arguments[index];
    const auto is_letter = [&](size_t at) { return at < word.size() && std::isalpha(word[at] & 0xff) != 0; };
    if (!word.starts_with('-')) continue;
    if (is_letter(1) && is_letter(2)) word.insert(0, 1, '-');
    const CLI::Option* flag = command->get_option_no_throw(word);
    if (flag == nullptr) continue;
    // Its values stay as they are. With a delimiter, one word holds them all.
    const int values = flag->get_items_expected_min();
    index += static_cast<size_t>(flag->get_delimiter() != 0 ? std::min(values, 1) : values);
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int run_command(int argc, char** argv) {
  wayra::keep_programs_in(wayra::hub::user_cache_path("wayra"));
  CLI::App app("Runs GGUF and Hugging Face language models.", "wayra");
  app.set_version_flag("--version", WAYRA_VERSION);
  app.footer("Flags of several letters may be written with one dash, as in llama.cpp: -hf, -dev, -ngl.");
  app.option_defaults()->take_last();
  app.require_subcommand(1);
  wayra::cli::add_run(app);
  wayra::cli::add_serve(app);
  wayra::cli::add_bench(app);
  wayra::cli::add_perplexity(app);
  wayra::cli::add_tokenize(app);
  wayra::cli::add_quantize(app);
  wayra::cli::add_inspect(app);
  wayra::cli::add_devices(app);
  wayra::cli::add_ops(app);
  try {
    app.parse(arguments_to_parse(app, {argv + 1, argv + argc}));
  } catch (const CLI::RuntimeError&) {
    return kFailure;  // the command has said why
  } catch (const CLI::Error& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  return 0;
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
