// For api_speed.py: prints the tokens a second of streamed, greedy replies through the C API, one on each line.

#include <wayra/model.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

void check(wayra_status status) {
  if (status == WAYRA_OK) return;
  std::fprintf(stderr, "error: %s\n", wayra_last_error());
  std::exit(1);
}

int ignore(const char* /*text*/, size_t /*length*/, void* /*user*/) { return 0; }

double speed(wayra_model* model, const char* prompt, int tokens) {
  wayra_sampling sampling{.size = sizeof sampling};
  check(wayra_default_sampling(model, &sampling));
  sampling.temperature = 0;
  const wayra_generate_options options{
      .size = sizeof options, .max_tokens = tokens, .sampling = &sampling, .on_text = ignore};
  wayra_reply* reply = nullptr;
  const auto start = std::chrono::steady_clock::now();
  check(wayra_generate(model, prompt, &options, &reply));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const int generated = reply->generated_tokens;
  wayra_free(reply);
  return generated / elapsed.count();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 7) {
    std::fputs("usage: c_api_speed MODEL DEVICE THREADS PROMPT TOKENS REPLIES\n", stderr);
    return 2;
  }
  const wayra_load_options options{
      .size = sizeof options, .path = argv[1], .device = argv[2], .threads = std::stoi(argv[3])};
  wayra_model* model = nullptr;
  check(wayra_model_load(&options, &model));
  for (int left = std::stoi(argv[6]); left > 0; --left) std::printf("%f\n", speed(model, argv[4], std::stoi(argv[5])));
  wayra_model_free(model);
}
