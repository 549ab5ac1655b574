#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/portable/launch.h"

namespace wayra::portable {

struct SourceFile {
  std::string_view path;  // from src/
  std::string_view text;
};

// The kernels, and the preludes that are compiled at run time.
std::span<const SourceFile> source_files();

// The text of backends/portable/`path`, with the text of each file that it includes in place.
std::string expand_source(std::string_view path);

// The text of the variant's kernel, after that of `prelude`.
std::string kernel_source(std::string_view prelude, const Variant& variant);

// THREADS, SHARED_VECTORS, CONSTANT_0 and so on, for a prelude that is compiled at run time.
std::string variant_defines(const Variant& variant);

}  // namespace wayra::portable
