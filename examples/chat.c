/* Streams a model's answer to one question: chat MODEL QUESTION [DEVICE] */

#include <stdio.h>
#include <wayra/model.h>

static int print(const char* text, size_t length, void* out) {
  return fwrite(text, 1, length, out) != length || fflush(out) != 0; /* anything but 0 cancels */
}

static wayra_status answer(wayra_model* model, const char* question) {
  wayra_sampling sampling = {.size = sizeof sampling};
  const wayra_status status = wayra_default_sampling(model, &sampling);
  if (status != WAYRA_OK) return status;
  sampling.temperature = 0;

  const wayra_message message = {.size = sizeof message, .role = "user", .content = question};
  const wayra_generate_options options = {
      .size = sizeof options, .max_tokens = 256, .sampling = &sampling, .on_text = print, .user = stdout};
  return wayra_chat(model, &message, 1, &options, NULL);
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fputs("usage: chat MODEL QUESTION [DEVICE]\n", stderr);
    return 2;
  }
  const wayra_load_options options = {.size = sizeof options, .path = argv[1], .device = argv[3], .context = 2048};
  wayra_model* model = NULL;
  wayra_status status = wayra_model_load(&options, &model);
  if (status == WAYRA_OK) status = answer(model, argv[2]);
  if (status == WAYRA_OK) {
    putchar('\n');
  } else {
    fprintf(stderr, "error: %s\n", wayra_last_error());
  }
  wayra_model_free(model);
  return status != WAYRA_OK;
}
