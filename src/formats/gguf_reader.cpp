#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/validation.h"

namespace wayra {
namespace {

constexpr std::string_view kSplitIndex = "split.no";
constexpr std::string_view kSplitCount = "split.count";
constexpr std::string_view kSplitTensors = "split.tensors.count";

struct Split {
  int64_t index = 0;
  int64_t count = 1;
  std::optional<int64_t> tensors;  // in all the splits together

  std::string suffix() const { return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count); }
};

Split split_of(const ModelFile& file) try {
  const Metadata& metadata = file.metadata;
  // Merging splits leaves a count of 0.
  const int64_t count = metadata.integer(kSplitCount).value_or(0);
  if (count == 0) return {};
  const int64_t index = metadata.integer(kSplitIndex).value_or(0);
  require(index >= 0 && index < count, "{} is {} but {} is {}", kSplitIndex, index, kSplitCount, count);
  return {index, count, metadata.integer(kSplitTensors)};
} catch (const Error& error) {
  fail("{}: {}", file.source, error.what());
}

void append_later_splits(ModelFile& model, const Split& first) {
  require(model.source.ends_with(first.suffix()),
          "{}: this is the first of {} splits, so its name must end in {} for the others to be found", model.source,
          first.count, first.suffix());
  const std::string stem = model.source.substr(0, model.source.size() - first.suffix().size());
  for (int64_t index = 1; index < first.count; ++index) {
    const Split expected{index, first.count};
    const std::string path = stem + expected.suffix();
    require(std::filesystem::exists(path), "{}: split {} of {} is missing; download it to {}", model.source, index + 1,
            first.count, path);
    ModelFile part = validation::map_and_parse(path, gguf::parse);
    const Split found = split_of(part);
    require(found.index == index && found.count == first.count, "{}: its contents are those of split {} of {}", path,
            found.index + 1, found.count);
    std::ranges::move(part.tensors, std::back_inserter(model.tensors));
    require(model.tensors.size() <= validation::kMaxTensors, "{}: the splits pass the limit of {} tensors",
            model.source, validation::kMaxTensors);
  }
  const auto total = static_cast<int64_t>(model.tensors.size());
  require(first.tensors.value_or(total) == total,
          "{}: the splits hold {} tensors but should hold {}; they are probably not of one model", model.source, total,
          first.tensors.value_or(total));
}

}  // namespace

ModelFile read_gguf(const std::filesystem::path& path) {
  ModelFile model = validation::map_and_parse(path, gguf::parse);
  const Split split = split_of(model);
  require(split.index == 0, "{}: this is split {} of {}; give the first, whose name ends in {}", model.source,
          split.index + 1, split.count, Split{0, split.count}.suffix());
  if (split.count > 1) append_later_splits(model, split);
  for (const std::string_view key : {kSplitIndex, kSplitCount, kSplitTensors}) model.metadata.erase(key);
  validation::require_unique_names(model.tensors, model.source);
  return model;
}

}  // namespace wayra
