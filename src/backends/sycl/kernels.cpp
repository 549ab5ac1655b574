// Every portable kernel, once for each width. Their SPECIALIZED values are arguments, or there would be hundreds.
#include "backends/sycl/kernels.h"

#include <cstring>

#include "backends/portable/preludes/sycl.h"
#include "sycl_kernels.h"  // from cmake/sycl.cmake: a struct for each kernel, and WAYRA_EACH_KERNEL

namespace wayra::sycl_backend {

// Counts the threads of a sub-group, rather than trusting what the device reports.
struct WidthProbe : portable::SyclKernel {
  using Parameters = portable::Address;

  void run(const Parameters& result, portable::Shared /*scratch*/) const {
    const int lanes = sycl::reduce_over_group(portable::item().get_sub_group(), 1, sycl::plus<>());
    if (portable::thread_index() == 0) portable::store_i32(result, 0, lanes);
  }
};

template <class Kernel>
struct Entry {
  portable::SyclKernel settings;
  typename Kernel::Parameters parameters;
  sycl::local_accessor<portable::uvec4> scratch;

  void operator()(sycl::nd_item<3> /*item*/) const {
    Kernel{settings}.run(parameters, reinterpret_cast<portable::Shared>(&scratch[0]));
  }
};

template <class Kernel, int kWidth>
struct EntryOfWidth {
  Entry<Kernel> entry;

  [[sycl::reqd_sub_group_size(kWidth)]] void operator()(sycl::nd_item<3> item) const { entry(item); }
};

namespace {

template <class Kernel>
sycl::event enqueue_as(sycl::queue& queue, const portable::Launch& launch, int width) {
  const sycl::range<3> group(1, 1, launch.variant.threads);
  const sycl::nd_range<3> range(sycl::range<3>(launch.groups[2], launch.groups[1], launch.groups[0]) * group, group);
  return queue.submit([&](sycl::handler& handler) {
    Entry<Kernel> entry{
        {{launch.variant.constants}, width}, {}, {std::max((launch.variant.shared_words + 3) / 4, 1), handler}};
    std::memcpy(&entry.parameters, launch.parameters.data(), sizeof entry.parameters);
#ifdef WAYRA_SYCL_INTEL
    if (width == 64) return handler.parallel_for(range, EntryOfWidth<Kernel, 64>{entry});
    if (width == 32) return handler.parallel_for(range, EntryOfWidth<Kernel, 32>{entry});
    if (width == 16) return handler.parallel_for(range, EntryOfWidth<Kernel, 16>{entry});
#endif
    // Here sub-groups are not used, or each architecture has one width, and AMD's ignore a request for another.
    handler.parallel_for(range, entry);
  });
}

}  // namespace

sycl::event enqueue(sycl::queue& queue, const portable::Launch& launch, int width) {
#define WAYRA_ENQUEUE_IF_NAMED(name) \
  if (launch.variant.kernel == #name) return enqueue_as<portable::name##_kernel>(queue, launch, width);
  WAYRA_EACH_KERNEL(WAYRA_ENQUEUE_IF_NAMED)
  throw sycl::exception(sycl::errc::build, "this build has no such kernel");
}

int measure_subgroup_width(sycl::queue& queue, int width) {
  const auto release = [&](int* memory) { sycl::free(memory, queue); };
  const std::unique_ptr<int, decltype(release)> result(sycl::malloc_device<int>(1, queue), release);
  if (!result) throw sycl::exception(sycl::errc::memory_allocation, "the device has no memory left");
  enqueue_as<WidthProbe>(queue, {.variant = {.threads = 64}, .parameters = {reinterpret_cast<uint64_t>(result.get())}},
                         width);
  int measured = 0;
  queue.copy(result.get(), &measured, 1).wait_and_throw();
  return measured;
}

}  // namespace wayra::sycl_backend
