#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <string>
#include <string_view>

#include "base/owned.h"

namespace wayra::opencl {

using Context = Owned<cl_context, clReleaseContext>;
using Queue = Owned<cl_command_queue, clReleaseCommandQueue>;
using Memory = Owned<cl_mem, clReleaseMemObject>;
using CompiledProgram = Owned<cl_program, clReleaseProgram>;
using Kernel = Owned<cl_kernel, clReleaseKernel>;
using Event = Owned<cl_event, clReleaseEvent>;

// "CL_OUT_OF_RESOURCES"
std::string status_name(cl_int status);

// Throws an Error that says what `device` was doing and what OpenCL answered.
void check(cl_int status, std::string_view device, std::string_view doing);

void await(const Event& event, std::string_view device);

// The text that one of the clGet...Info functions gives, or none.
template <class Query, class... Arguments>
std::string query_text(Query query, Arguments... arguments) {
  size_t bytes = 0;
  if (query(arguments..., 0, nullptr, &bytes) != CL_SUCCESS) return {};
  std::string text(bytes, '\0');
  query(arguments..., bytes, text.data(), nullptr);
  text.erase(text.find_last_not_of(std::string_view(" \0", 2)) + 1);
  return text;
}

}  // namespace wayra::opencl
