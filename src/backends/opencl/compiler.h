#pragma once

#include <map>
#include <string>

#include "backends/opencl/hardware.h"
#include "backends/portable/program_cache.h"

namespace wayra::opencl {

// Builds each variant once. A kernel's arguments are the launch's parameters, with an offset in place of each address,
// and then the buffer of each address.
class Compiler {
 public:
  Compiler(const Hardware& hardware, cl_context context, portable::ProgramCache cache)
      : hardware_(hardware), context_(context), cache_(std::move(cache)) {}

  cl_kernel kernel_for(const portable::Launch& launch);

 private:
  Kernel build(const portable::Launch& launch) const;
  Kernel from_binary(const std::vector<std::byte>& binary,
                     const std::string& entry) const;  // null if the driver refuses it
  CompiledProgram from_source(std::string_view name, const std::string& source) const;

  const Hardware& hardware_;
  cl_context context_;
  portable::ProgramCache cache_;
  std::map<portable::Variant, Kernel> kernels_;
};

}  // namespace wayra::opencl
