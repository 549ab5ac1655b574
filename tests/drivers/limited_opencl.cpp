// Preloaded, it makes an OpenCL device as limited as the variables LIMIT_* say: it reports each limit, and refuses what
// goes beyond it.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

size_t limit(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : std::numeric_limits<size_t>::max();
}

template <class T>
void lower(void* value, const char* variable) {
  if (value != nullptr)
    *static_cast<T*>(value) = static_cast<T>(std::min<size_t>(*static_cast<T*>(value), limit(variable)));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info which, size_t room, void* value, size_t* bytes) {
  const cl_int status = REAL(clGetDeviceInfo)(device, which, room, value, bytes);
  if (which == CL_DEVICE_MAX_WORK_GROUP_SIZE) lower<size_t>(value, "LIMIT_THREADS");
  if (which == CL_DEVICE_LOCAL_MEM_SIZE) lower<cl_ulong>(value, "LIMIT_LOCAL_BYTES");
  if (which == CL_DEVICE_MAX_MEM_ALLOC_SIZE) lower<cl_ulong>(value, "LIMIT_BUFFER_BYTES");
  if (which == CL_DEVICE_MAX_PARAMETER_SIZE) lower<size_t>(value, "LIMIT_ARGUMENT_BYTES");
  if (which == CL_DEVICE_ADDRESS_BITS) lower<cl_uint>(value, "LIMIT_ADDRESS_BITS");
  return status;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info which, size_t room,
                                void* value, size_t* bytes) {
  const cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, which, room, value, bytes);
  if (which == CL_KERNEL_WORK_GROUP_SIZE) lower<size_t>(value, "LIMIT_KERNEL_THREADS");
  return status;
}

// Pinned host memory is exempt, so that the limit can be low enough to cut the weights of small tests.
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* host, cl_int* status) {
  const bool refused = (flags & CL_MEM_ALLOC_HOST_PTR) == 0 && bytes > limit("LIMIT_BUFFER_BYTES");
  return REAL(clCreateBuffer)(context, flags, refused ? 0 : bytes, host, status);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void* value) {
  if (bytes > limit("LIMIT_ARGUMENT_BYTES")) return CL_INVALID_ARG_SIZE;
  return REAL(clSetKernelArg)(kernel, index, bytes, value);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t* offsets,
                              const size_t* all_threads, const size_t* group_threads, cl_uint wait_count,
                              const cl_event* waits, cl_event* event) {
  cl_ulong local_bytes = 0;
  clGetKernelWorkGroupInfo(kernel, nullptr, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes, nullptr);
  if (local_bytes > limit("LIMIT_LOCAL_BYTES")) return CL_OUT_OF_RESOURCES;
  if (group_threads[0] > std::min(limit("LIMIT_THREADS"), limit("LIMIT_KERNEL_THREADS")))
    return CL_INVALID_WORK_GROUP_SIZE;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offsets, all_threads, group_threads, wait_count, waits,
                                      event);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
