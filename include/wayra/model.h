/* The C API: loads a model, and tokenizes, generates and embeds with it. See docs/c-api.md.
 *
 * Any thread may call any function, several at once on one model; only the `free` functions need a handle to
 * themselves. Callbacks run on the thread that passed them in. Text is UTF-8.
 *
 * A struct that the caller fills starts with `size`, which is set to its sizeof; the other fields' default is zero.
 * Later versions add fields only at the end of a struct. */
#ifndef WAYRA_MODEL_H
#define WAYRA_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum wayra_status {
  WAYRA_OK = 0,
  WAYRA_INVALID_ARGUMENT = 1,
  WAYRA_UNSUPPORTED = 2, /* this model cannot do that, or an option is newer than the library */
  WAYRA_TOO_LONG = 3,    /* the input does not fit the context */
  WAYRA_CANCELLED = 4,   /* of a load or an embedding; a cancelled reply is WAYRA_OK */
  WAYRA_OUT_OF_MEMORY = 5,
  WAYRA_FAILED = 6 /* a file, the network, a template or the device */
} wayra_status;

/* Why this thread's last failed call failed. Never null, and valid until another fails on this thread. */
const char* wayra_last_error(void);

const char* wayra_version(void);

/* Frees a text, an array or a reply that the library returned. Like the other `free` functions, it takes null. */
void wayra_free(void* result);

/* ---- Cancellation ---- */

typedef struct wayra_canceller wayra_canceller;

wayra_status wayra_canceller_create(wayra_canceller** canceller);
/* Ends every call that was given this canceller, now or later. A signal handler may call it. */
void wayra_cancel(wayra_canceller* canceller);
void wayra_canceller_free(wayra_canceller* canceller);

/* ---- Models ---- */

typedef struct wayra_model wayra_model;

typedef struct wayra_load_options {
  size_t size;
  const char* path;       /* as -m: a GGUF file or a Hugging Face folder */
  const char* repository; /* or as -hf: "owner/name[:quant]" */
  const char* device;     /* "cpu", "cuda", "vulkan1" ...; by default the fastest */
  int32_t context;        /* in tokens; by default the model's, as far as memory allows */
  int32_t threads;        /* on the host; by default one for each core */
  int32_t parallel;       /* replies that are generated at once, up to 128; by default 1. Further ones wait. */
  int32_t reserved;       /* zero */
  void (*on_progress)(const char* job, double share, void* user);
  void (*on_log)(const char* line, void* user); /* the memory plan, notes and warnings, until the load returns */
  void* user;
  const wayra_canceller* canceller;
} wayra_load_options;

typedef struct wayra_model_info {
  const char* architecture; /* "llama", "bert" ... */
  const char* device;       /* "cuda0" */
  int32_t context;
  int32_t vocabulary;
  int32_t embedding_width; /* 0 for a model that generates */
  int32_t has_chat_template;
} wayra_model_info;

wayra_status wayra_model_load(const wayra_load_options* options, wayra_model** model);
void wayra_model_free(wayra_model* model);

/* The result belongs to the model. */
wayra_status wayra_model_get_info(const wayra_model* model, const wayra_model_info** info);

/* ---- Tokens ---- */

enum {
  WAYRA_ADD_SPECIAL = 1,  /* tokenize: add BOS and EOS where the model asks for them */
  WAYRA_SPELL_CONTROL = 2 /* read, or write, the spellings of control tokens, such as "</s>" */
};

wayra_status wayra_tokenize(const wayra_model* model, const char* text, size_t length, uint32_t flags, int32_t** tokens,
                            size_t* count);
/* The text ends in a zero byte, which `length` does not count. `length` may be null. */
wayra_status wayra_detokenize(const wayra_model* model, const int32_t* tokens, size_t count, uint32_t flags,
                              char** text, size_t* length);

/* ---- Generation ---- */

/* As the flags of the same names. Zero is no default here: start from wayra_default_sampling. */
typedef struct wayra_sampling {
  size_t size;
  int64_t seed;      /* -1 picks one at random */
  float temperature; /* 0 is greedy */
  int32_t top_k;
  float top_p;
  float min_p;
  float typical_p;
  int32_t repeat_last_n;
  float repeat_penalty;
  float presence_penalty;
  float frequency_penalty;
  int32_t ignore_eos;
} wayra_sampling;

/* Fills in what `wayra run` would use for this model. Set `size` first. */
wayra_status wayra_default_sampling(const wayra_model* model, wayra_sampling* sampling);

typedef struct wayra_generate_options {
  size_t size;
  int64_t max_tokens;             /* by default, until the model ends the reply or the context is full */
  const wayra_sampling* sampling; /* by default the model's */
  const char* const* stops;       /* the reply ends before the first of these texts */
  size_t stop_count;
  /* Gets whole characters, with a zero byte after them. Returning anything but 0 cancels the reply. */
  int (*on_text)(const char* text, size_t length, void* user);
  void* user;
  const wayra_canceller* canceller;
  /* As `on_text`, for what a chat model thinks before it answers. */
  int (*on_reasoning)(const char* text, size_t length, void* user);
} wayra_generate_options;

typedef struct wayra_message {
  size_t size;
  const char* role;    /* "system", "user" or "assistant" */
  const char* content; /* always text: it cannot spell a control token */
} wayra_message;

typedef enum wayra_finish {
  WAYRA_FINISH_END = 0, /* the model ended it */
  WAYRA_FINISH_STOP = 1,
  WAYRA_FINISH_MAX_TOKENS = 2,
  WAYRA_FINISH_CONTEXT_FULL = 3,
  WAYRA_FINISH_CANCELLED = 4
} wayra_finish;

typedef struct wayra_reply {
  const char* text; /* all that `on_text` got, and a zero byte; freed with the reply */
  size_t length;
  wayra_finish finish;
  int32_t prompt_tokens;
  int32_t cached_tokens; /* of those, the ones that an earlier call had computed */
  int32_t generated_tokens;
  const char* reasoning; /* as `text`, for `on_reasoning`; never null */
  size_t reasoning_length;
} wayra_reply;

/* Both return when the reply has ended. `options` and `reply` may be null. */

/* Continues `prompt` as it stands, as `wayra run --raw` does: it may spell control tokens. */
wayra_status wayra_generate(wayra_model* model, const char* prompt, const wayra_generate_options* options,
                            wayra_reply** reply);
/* Answers the messages, through the model's chat template. Reasoning is kept apart from the text. */
wayra_status wayra_chat(wayra_model* model, const wayra_message* messages, size_t count,
                        const wayra_generate_options* options, wayra_reply** reply);

/* ---- Embeddings ---- */

/* Gives `count` rows of `embedding_width` values, end to end, pooled and scaled as the model says. */
wayra_status wayra_embed(wayra_model* model, const char* const* texts, size_t count, float** rows);
/* The same, but it ends with WAYRA_CANCELLED once `canceller`, which may be null, is cancelled. */
wayra_status wayra_embed_cancellable(wayra_model* model, const char* const* texts, size_t count,
                                     const wayra_canceller* canceller, float** rows);

#ifdef __cplusplus
}
#endif

#endif
