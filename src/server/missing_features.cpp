#include "server/missing_features.h"

#include <string_view>

namespace wayra::server {
namespace {

// Each field with the values that ask for nothing, as an empty one does too.
constexpr std::string_view kMissing = R"({
  "audio": [], "modalities": [["text"]], "moderation": [], "web_search_options": [], "verbosity": ["medium"],
  "functions": [], "function_call": ["none"], "best_of": [1], "echo": [false], "suffix": [],
  "previous_response_id": [], "conversation": [], "background": [false], "max_tool_calls": [],

  "container": [], "mcp_servers": [],

  "mirostat": [0], "dynatemp_range": [0], "dry_multiplier": [0], "xtc_probability": [0], "top_n_sigma": [-1, 0],
  "adaptive_target": [-1], "min_keep": [0, 1], "n_indent": [0], "t_max_predict_ms": [-1, 0], "lora": [],
  "samplers": [
    ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    ["penalties", "dry", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    ["penalties", "top_k", "typ_p", "top_p", "min_p", "temperature"]
  ],
  "post_sampling_probs": [false], "response_fields": [], "return_progress": [false], "grammar_lazy": [false],
  "grammar_triggers": [], "preserved_tokens": [], "image_data": [], "parse_tool_calls": [true],
  "reasoning_budget": [-1], "reasoning_budget_tokens": [-1], "thinking_budget_tokens": [-1], "chat_template": [],

  "tfs_z": [1], "penalize_newline": [true], "images": [], "template": [], "context": [],

  "min_tokens": [0], "stop_token_ids": [], "bad_words": [], "allowed_token_ids": [], "use_beam_search": [false],
  "length_penalty": [1], "top_a": [0], "include_stop_str_in_output": [false], "skip_special_tokens": [true],
  "prompt_logprobs": [], "truncate_prompt_tokens": [], "structured_outputs": [], "documents": [],
  "guided_json": [], "guided_regex": [], "guided_choice": [], "guided_grammar": []
})";

}  // namespace

void refuse_missing_features(const Field& fields) {
  static const Json kTable = parse_body(kMissing);
  for (const auto& [name, harmless] : kTable.get_ref<const Json::object_t&>()) {
    if (!fields || !fields.object().contains(name)) continue;
    const Field field = fields[name];
    if (field.is_empty() || std::find(harmless.begin(), harmless.end(), field.json()) != harmless.end()) continue;
    field.refuse_as_missing_feature();
  }
}

}  // namespace wayra::server
