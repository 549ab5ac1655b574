#pragma once

#include <span>
#include <string>
#include <string_view>

namespace wayra::portable {

struct SourceFile {
  std::string_view path;  // from src/
  std::string_view text;
};

// The kernels, and the preludes that are compiled at run time.
std::span<const SourceFile> source_files();

// The text of backends/portable/`path`, with the text of each file that it includes in place.
std::string expand_source(std::string_view path);

}  // namespace wayra::portable
