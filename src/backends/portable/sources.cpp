#include "backends/portable/sources.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/portable.h"

namespace wayra::portable {
namespace {

void append(std::string_view path, std::set<std::string_view>& seen, std::string& result) {
  constexpr std::string_view kInclude = "#include \"";
  const auto file = std::ranges::find(source_files(), path, &SourceFile::path);
  require(file != source_files().end(), "this build has no kernel file {}", path);
  if (!seen.insert(file->path).second) return;
  std::string_view text = file->text;
  for (size_t at = 0; (at = text.find(kInclude)) != std::string_view::npos;) {
    result += text.substr(0, at);
    text.remove_prefix(at + kInclude.size());
    const size_t length = text.find('"');
    append(text.substr(0, length), seen, result);
    text.remove_prefix(length + 1);
  }
  result += text;
}

}  // namespace

std::string expand_source(std::string_view path) {
  std::set<std::string_view> seen;
  std::string result;
  append(fmt::format("backends/portable/{}", path), seen, result);
  return result;
}

std::string kernel_source(std::string_view prelude, const Variant& variant) {
  return expand_source(fmt::format("preludes/{}", prelude)) +
         expand_source(fmt::format("kernels/{}.kernel", variant.kernel));
}

std::string variant_defines(const Variant& variant) {
  std::string text = fmt::format("// {}\n#define THREADS {}\n#define SHARED_VECTORS {}\n", variant.kernel,
                                 variant.threads, std::max(ceil_div(variant.shared_words, 4), 1));
  for (size_t i = 0; i < variant.constants.size(); ++i)
    text += fmt::format("#define CONSTANT_{} {}\n", i, variant.constants[i]);
  return text;
}

}  // namespace wayra::portable
