#include "backends/reference/host_copy.h"

#include "backends/reference/host_device.h"
#include "backends/reference/plain_ops.h"

namespace wayra {

void copy_on_host(const Layout& from, const void* source, const Layout& to, void* target) {
  if (from.shape.elements() == 0) return;
  HostBuffer input(static_cast<std::byte*>(const_cast<void*>(source)), 0, false, nullptr);
  HostBuffer output(static_cast<std::byte*>(target), 0, false, nullptr);
  run_plain({op::Copy{}, {{from, &input}}, {to, &output}});
}

}  // namespace wayra
