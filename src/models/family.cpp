#include "models/family.h"

#include <string>

#include "base/error.h"
#include "base/printable.h"

namespace wayra {

extern const Family kBert, kDeepSeek2, kGemma2, kGemma3, kGemma4, kGpt2, kGptOss, kGranite, kLlama, kMistral3, kPhi3,
    kQwen2, kQwen3, kQwen35, kQwen35Moe, kQwen3Moe, kQwen3Next;

namespace {

constexpr std::array kFamilies{&kBert,   &kDeepSeek2, &kGemma2,    &kGemma3,   &kGemma4,   &kGpt2,
                               &kGptOss, &kGranite,   &kLlama,     &kMistral3, &kPhi3,     &kQwen2,
                               &kQwen3,  &kQwen35,    &kQwen35Moe, &kQwen3Moe, &kQwen3Next};

template <class Names>
const Family& find_family(std::string_view kind, std::string_view wanted, const Names& names_of) {
  std::string known;
  for (const Family* family : kFamilies) {
    for (const std::string_view name : names_of(*family)) {
      if (name.empty()) continue;
      if (name == wanted) return *family;
      known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
    }
  }
  fail("the {} '{}' is not implemented; these are: {}", kind, printable(wanted), known);
}

}  // namespace

const Family& family_of_architecture(std::string_view architecture) {
  return find_family("architecture", architecture,
                     [](const Family& family) { return std::array{family.architecture}; });
}

const Family& family_of_model_type(std::string_view model_type) {
  return find_family("model_type", model_type, [](const Family& family) { return family.model_types; });
}

}  // namespace wayra
