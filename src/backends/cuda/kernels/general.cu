// The portable kernels for plain ops, each behind the entry that all kernels share.

#include <algorithm>

#include "backends/cuda/general.h"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/portable/kernels/activations.h"
#include "backends/portable/kernels/plain.h"
#include "backends/portable/preludes/cuda.cuh"
#include "base/error.h"

namespace wayra::portable {
namespace {

struct CopyBody {
#include "backends/portable/kernels/plain_copy.kernel"
};
struct QuantizeBody {
#include "backends/portable/kernels/plain_quantize.kernel"
};
struct TransposeBody {
#include "backends/portable/kernels/plain_transpose.kernel"
};
struct MapBody {
#include "backends/portable/kernels/plain_map.kernel"
};
struct ElementsBody {
#include "backends/portable/kernels/plain_elements.kernel"
};
template <int kConstant>
struct NormBody {
  struct {
    constexpr int operator[](int /*index*/) const { return kConstant; }
  } constants;
#include "backends/portable/kernels/plain_norm.kernel"
};
struct SoftmaxBody {
#include "backends/portable/kernels/plain_softmax.kernel"
};
struct ReduceBody {
#include "backends/portable/kernels/plain_reduce.kernel"
};
struct ScanBody {
#include "backends/portable/kernels/plain_scan.kernel"
};
struct SortBody {
#include "backends/portable/kernels/plain_sort.kernel"
};
struct MergeBody {
#include "backends/portable/kernels/plain_merge.kernel"
};
struct SolveBody {
#include "backends/portable/kernels/plain_solve.kernel"
};
struct DotsBody {
#include "backends/portable/kernels/plain_dots.kernel"
};
struct ProductBody {
#include "backends/portable/kernels/plain_product.kernel"
};
struct AttentionBody {
#include "backends/portable/kernels/plain_attention.kernel"
};
struct ConvolutionBody {
#include "backends/portable/kernels/plain_convolution.kernel"
};
struct DeltaBody {
#include "backends/portable/kernels/plain_delta.kernel"
};

}  // namespace
}  // namespace wayra::portable

namespace wayra::cuda {
namespace {

// kBlocks bounds the registers, so that enough loads are in flight.
template <class Body, int kThreads, int kBlocks>
struct Portable : KernelDefaults {
  static constexpr int kMaxThreads = kThreads;
  static constexpr int kBlocksPerMultiprocessor = kBlocks;

  typename Body::Parameters parameters;

  WAYRA_DEVICE void run() const { Body().run(parameters, reinterpret_cast<portable::Shared>(shared_memory())); }
};

template <class Body, int kThreads = 256, int kBlocks = 1024 / kThreads>
Launch launch_of(const Gpu& gpu, const portable::Launch& launch) {
  const Portable<Body, kThreads, kBlocks> kernel{{},
                                                 load_unaligned<typename Body::Parameters>(launch.parameters.data())};
  const auto [x, y, z] = launch.groups;
  return make_launch(gpu, kernel, dim3(x, y, z), launch.variant.threads,
                     sizeof(uint32_t) * launch.variant.shared_words);
}

Launch launch_of_norm(const Gpu& gpu, const portable::Launch& launch) {
  return launch.variant.constants[0] != 0 ? launch_of<portable::NormBody<1>, 1024>(gpu, launch)
                                          : launch_of<portable::NormBody<0>, 1024>(gpu, launch);
}

struct Named {
  std::string_view name;
  Launch (*make)(const Gpu& gpu, const portable::Launch& launch);
};

constexpr Named kKernels[] = {
    {"plain_copy", launch_of<portable::CopyBody>},
    {"plain_quantize", launch_of<portable::QuantizeBody>},
    {"plain_transpose", launch_of<portable::TransposeBody>},
    {"plain_map", launch_of<portable::MapBody>},
    {"plain_elements", launch_of<portable::ElementsBody>},
    {"plain_norm", launch_of_norm},
    {"plain_softmax", launch_of<portable::SoftmaxBody, 1024>},
    {"plain_reduce", launch_of<portable::ReduceBody>},
    {"plain_scan", launch_of<portable::ScanBody>},
    {"plain_sort", launch_of<portable::SortBody>},
    {"plain_merge", launch_of<portable::MergeBody>},
    {"plain_solve", launch_of<portable::SolveBody>},
    {"plain_dots", launch_of<portable::DotsBody>},
    {"plain_product", launch_of<portable::ProductBody, 256, 2>},
    {"plain_attention", launch_of<portable::AttentionBody, 256, 2>},
    {"plain_convolution", launch_of<portable::ConvolutionBody>},
    {"plain_delta", launch_of<portable::DeltaBody, 256, 2>},
};

}  // namespace

Launch portable_kernel(const Gpu& gpu, const portable::Launch& launch) {
  const Named* kernel = std::ranges::find(kKernels, launch.variant.kernel, &Named::name);
  require(kernel != std::end(kKernels), "the CUDA back end has no kernel {}", launch.variant.kernel);
  return kernel->make(gpu, launch);
}

}  // namespace wayra::cuda
