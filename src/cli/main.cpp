#include <cstdio>
#include <exception>
#include <new>

#include "cli/commands.h"

namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

int run_command(int argc, char** argv) {
  CLI::App app("Runs GGUF and Hugging Face language models.", "wayra");
  app.set_version_flag("--version", WAYRA_VERSION);
  app.allow_non_standard_option_names();  // llama.cpp's -ngl, -hf, -dev ...
  app.require_subcommand(1);
  try {
    app.parse(argc, argv);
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
