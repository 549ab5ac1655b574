#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace wayra {

// An object in a Hugging Face config.json, or a file like it. A getter gives its fallback for a missing or null key,
// and throws an Error that names the key if there is none, or if the value is of another kind.
class Config {
 public:
  explicit Config(const std::filesystem::path& folder, const std::string& file = "config.json");

  // The objects of a file that holds a list.
  static std::vector<Config> list(const std::filesystem::path& folder, const std::string& file);

  // The text_config of a model that also takes images or sound; else this.
  Config language_model() const;

  // With the members of a JSON object, wherever a key is missing.
  Config with_defaults(std::string_view defaults) const;

  std::vector<std::string> keys() const;
  bool is_text(const std::string& key, std::string_view text) const;
  bool has(const std::string& key) const;      // and it is not null
  bool is_null(const std::string& key) const;  // and not missing

  uint32_t count(const std::string& key, std::optional<uint32_t> fallback = {}) const;  // above 0
  uint32_t natural(const std::string& key, std::optional<uint32_t> fallback = {}) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  std::vector<std::string> texts(const std::string& key) const;  // empty if missing
  std::vector<float> numbers(const std::string& key) const;
  Config object(const std::string& key) const;  // empty if missing

  // Throws an Error that says the key's value is not implemented.
  [[noreturn]] void refuse(const std::string& key) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> object, std::string file, std::string path);

  template <class T>
  T get(const std::string& key, bool (*fits)(const nlohmann::json&), const char* kind, std::optional<T> fallback) const;

  std::shared_ptr<const nlohmann::json> object_;
  std::string file_;
  std::string path_;  // of this object within the file: "rope_scaling."
};

}  // namespace wayra
