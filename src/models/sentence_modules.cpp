#include "models/sentence_modules.h"

#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "models/config.h"

namespace wayra {
namespace {

struct PoolingMode {
  const char* name;
  const char* flag;  // the older spelling
  std::optional<Pooling> pooling;
};

constexpr PoolingMode kModes[] = {
    {"mean", "pooling_mode_mean_tokens", Pooling::mean},           {"cls", "pooling_mode_cls_token", Pooling::cls},
    {"lasttoken", "pooling_mode_lasttoken", Pooling::last},        {"max", "pooling_mode_max_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"}, {"weightedmean", "pooling_mode_weightedmean_tokens"},
};

Pooling read_pooling(const std::filesystem::path& folder, const std::string& path) {
  require(!path.empty() && path.find('/') == std::string::npos && path != ".." && printable(path) == path,
          "modules.json puts the pooling in '{}', which is not the name of a folder beside it", printable(path));
  const Config config(folder, path + "/config.json");
  const bool named = config.has("pooling_mode");
  std::optional<Pooling> chosen;
  for (const PoolingMode& mode : kModes) {
    if (named ? config.text("pooling_mode") != mode.name : !config.flag(mode.flag, false)) continue;
    if (!mode.pooling) config.refuse(named ? "pooling_mode" : mode.flag);
    require(!chosen, "{}/config.json joins several poolings, which is not implemented", path);
    chosen = mode.pooling;
  }
  if (!chosen) fail("{}/config.json chooses none of mean, cls and lasttoken pooling", path);
  return *chosen;
}

// sentence-transformers can lower the case of a text before a tokenizer that does not.
void require_no_extra_lowering(const std::filesystem::path& folder) {
  const auto lowers = [&](const char* name, bool fallback) {
    return std::filesystem::exists(folder / name) ? Config(folder, name).flag("do_lower_case", fallback) : fallback;
  };
  require(!lowers("sentence_bert_config.json", false) || lowers("tokenizer_config.json", true),
          "sentence_bert_config.json sets do_lower_case for a tokenizer that keeps case, which is not implemented");
}

}  // namespace

std::optional<SentenceModules> read_sentence_modules(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / "modules.json")) return std::nullopt;
  require_no_extra_lowering(folder);
  SentenceModules modules;
  bool pooled = false;
  for (const Config& module : Config::list(folder, "modules.json")) {
    const std::string type = module.text("type");
    if (type.ends_with(".Pooling")) {
      require(!std::exchange(pooled, true), "modules.json lists several poolings, which is not implemented");
      modules.pooling = read_pooling(folder, module.text("path"));
    } else if (type.ends_with(".Normalize")) {
      modules.normalized = true;
    } else if (!type.ends_with(".Transformer")) {
      module.refuse("type");
    }
  }
  return modules;
}

}  // namespace wayra
