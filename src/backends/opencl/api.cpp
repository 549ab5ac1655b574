#include "backends/opencl/api.h"

#include "backends/portable/driver.h"
#include "base/error.h"

namespace wayra::opencl {

std::string status_name(cl_int status) {
#define WAYRA_NAME(name) \
  case name:             \
    return #name
  switch (status) {
    WAYRA_NAME(CL_DEVICE_NOT_AVAILABLE);
    WAYRA_NAME(CL_COMPILER_NOT_AVAILABLE);
    WAYRA_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    WAYRA_NAME(CL_OUT_OF_RESOURCES);
    WAYRA_NAME(CL_OUT_OF_HOST_MEMORY);
    WAYRA_NAME(CL_BUILD_PROGRAM_FAILURE);
    WAYRA_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    WAYRA_NAME(CL_INVALID_VALUE);
    WAYRA_NAME(CL_INVALID_CONTEXT);
    WAYRA_NAME(CL_INVALID_COMMAND_QUEUE);
    WAYRA_NAME(CL_INVALID_WORK_GROUP_SIZE);
    WAYRA_NAME(CL_INVALID_BUFFER_SIZE);
    default:
      return fmt::format("OpenCL error {}", status);
  }
#undef WAYRA_NAME
}

void check(cl_int status, std::string_view device, std::string_view doing) {
  constexpr cl_int kNvidiaFault = -9999;
  switch (status) {
    case CL_SUCCESS:
      return;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
      fail("{} ran out of memory while {} ({}); use a smaller model or context", device, doing, status_name(status));
    // OpenCL has no status for a lost device. These are what drivers answer after a reset.
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_OUT_OF_RESOURCES:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
    case CL_INVALID_CONTEXT:
    case CL_INVALID_COMMAND_QUEUE:
    case kNvidiaFault:
      portable::fail_device_lost(device, doing, status_name(status));
    default:
      fail("{} failed while {}: {}", device, doing, status_name(status));
  }
}

void await(const Event& event, std::string_view device) {
  cl_event handle = event.get();
  check(clWaitForEvents(1, &handle), device, "waiting for its work");
}

}  // namespace wayra::opencl
