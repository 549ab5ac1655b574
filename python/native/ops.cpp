// The tensor library, one op at a time. python/wayra/ops.py gives dense arrays, and each op its numbers.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <wayra/wayra.h>

#include <map>
#include <mutex>

#include "interpreter.h"

namespace wayra::python {
namespace {

using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Tensors = const std::vector<Tensor>&;
using Numbers = const std::vector<double>&;

constexpr nb::dlpack::dtype kHalf{static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};

// A context, and all that is made from it, is for one thread at a time.
struct SharedContext {
  SharedContext(const std::string& name, int threads) : context(name, {.threads = threads}) {}

  Context context;
  std::mutex mutex;
};

using DeviceHandle = Handle<SharedContext>;
using WeightHandle = Handle<Array>;

template <op::Unary::Kind kKind>
Tensor activation(Tensors x, Numbers /*numbers*/) {
  return unary({kKind}, x.at(0));
}

Tensor rotate(Tensors x, Numbers n) {
  return rope(x.at(0), x.at(1), x.at(2), {n.at(0) != 0 ? op::Rope::Pairing::halves : op::Rope::Pairing::adjacent, 1});
}

Tensor attend(Tensors x, Numbers n) {
  AttentionOptions options{.causal = n.at(0) != 0, .window = static_cast<int>(n.at(1))};
  if (n.size() > 2) options.scale = static_cast<float>(n[2]);
  return attention(x.at(0), x.at(1), x.at(2), options);
}

const std::map<std::string, Tensor (*)(Tensors, Numbers)> kOps{
    {"add", [](Tensors x, Numbers) { return x.at(0) + x.at(1); }},
    {"subtract", [](Tensors x, Numbers) { return x.at(0) - x.at(1); }},
    {"multiply", [](Tensors x, Numbers) { return x.at(0) * x.at(1); }},
    {"divide", [](Tensors x, Numbers) { return x.at(0) / x.at(1); }},
    {"silu", activation<op::Unary::Kind::silu>},
    {"gelu", activation<op::Unary::Kind::gelu>},
    {"gelu_erf", activation<op::Unary::Kind::gelu_erf>},
    {"relu", activation<op::Unary::Kind::relu>},
    {"tanh", activation<op::Unary::Kind::tanh>},
    {"sigmoid", activation<op::Unary::Kind::sigmoid>},
    {"softplus", activation<op::Unary::Kind::softplus>},
    {"norm", [](Tensors x, Numbers n) { return norm(x.at(0), static_cast<float>(n.at(0))); }},
    {"rms_norm", [](Tensors x, Numbers n) { return rms_norm(x.at(0), static_cast<float>(n.at(0))); }},
    {"l2_norm", [](Tensors x, Numbers n) { return l2_norm(x.at(0), static_cast<float>(n.at(0))); }},
    {"sum_rows", [](Tensors x, Numbers) { return sum_rows(x.at(0)); }},
    {"mean", [](Tensors x, Numbers) { return mean(x.at(0)); }},
    {"argmax", [](Tensors x, Numbers) { return argmax(x.at(0)); }},
    {"cumsum", [](Tensors x, Numbers) { return cumsum(x.at(0)); }},
    {"softmax", [](Tensors x, Numbers) { return softmax(x.at(0)); }},
    {"argsort", [](Tensors x, Numbers n) { return argsort(x.at(0), n.at(0) != 0); }},
    {"top_k", [](Tensors x, Numbers n) { return top_k(x.at(0), static_cast<int64_t>(n.at(0))); }},
    {"linear", [](Tensors x, Numbers) { return matmul(x.at(0), x.at(1)); }},
    {"get_rows", [](Tensors x, Numbers) { return get_rows(x.at(0), x.at(1)); }},
    {"rope", rotate},
    {"attention", attend},
};

// For calls that fail only for the shapes and numbers that they were given.
auto blaming_arguments(const auto& call) {
  try {
    return call();
  } catch (const std::runtime_error& error) {
    const bool has_extents = std::string_view(error.what()).find('[') != std::string_view::npos;
    throw Failure(WAYRA_INVALID_ARGUMENT,
                  error.what() + std::string(has_extents ? " (the last axis is listed first)" : ""));
  }
}

Shape shape_of(std::span<const int64_t> extents) {
  if (extents.size() > kMaxDims) {
    throw Failure(WAYRA_INVALID_ARGUMENT, "an array may have 4 axes, not " + std::to_string(extents.size()));
  }
  Shape shape;
  std::copy(extents.rbegin(), extents.rend(), shape.extents.begin());
  return shape;
}

std::span<const std::byte> bytes_of(const HostArray& array) {
  return {static_cast<const std::byte*>(array.data()), array.nbytes()};
}

nb::dlpack::dtype dtype_of(Type type) {
  if (type == Type::F16) return kHalf;
  return type == Type::I32 ? nb::dtype<int32_t>() : nb::dtype<float>();
}

Array upload(const Context& context, const HostArray& array) {
  for (const Type type : {Type::F32, Type::F16, Type::I32}) {
    if (array.dtype() != dtype_of(type)) continue;
    Array result = context.array(type, shape_of({array.shape_ptr(), array.ndim()}));
    result.write(bytes_of(array));
    return result;
  }
  throw Failure(WAYRA_INVALID_ARGUMENT, "an array must hold float32, float16 or int32");
}

DeviceHandle open_device(const std::string& name, int threads) {
  const WithoutGil unlocked;
  return DeviceHandle(std::make_shared<SharedContext>(name, threads));
}

// `data` holds float32 values to quantize, or the bytes of the format.
WeightHandle load_weight(const DeviceHandle& handle, const std::string& format, const std::vector<int64_t>& extents,
                         const HostArray& data) {
  const std::optional<Type> type = type_from_name(format);
  if (!type) throw Failure(WAYRA_INVALID_ARGUMENT, "'" + format + "' is no weight format, as Q8_0, Q4_K and F16 are");
  const Shape shape = shape_of(extents);
  const auto device = handle.share();
  const WithoutGil unlocked;
  const std::scoped_lock lock(device->mutex);
  Array weight = blaming_arguments([&] {
    if (data.dtype() != nb::dtype<float>()) return device->context.weight(*type, shape, bytes_of(data));
    return device->context.weight(*type, shape, std::span(static_cast<const float*>(data.data()), data.size()));
  });
  return WeightHandle({new Array(std::move(weight)), [device](const Array* array) {
                         const std::scoped_lock freeing(device->mutex);
                         delete array;
                       }});
}

// The weight, if there is one, is the first operand. The result has four axes.
nb::ndarray<nb::numpy> run(const DeviceHandle& handle, const std::string& name, const std::vector<HostArray>& arrays,
                           Numbers numbers, const WeightHandle* weight_handle) {
  const auto device = handle.share();
  const auto weight = weight_handle != nullptr ? weight_handle->share() : nullptr;
  auto bytes = std::make_unique<std::vector<std::byte>>();
  Layout layout;
  {
    const WithoutGil unlocked;
    const std::scoped_lock lock(device->mutex);
    Computation work(device->context);
    std::vector<Tensor> inputs;
    if (weight) inputs.push_back(work.use(*weight));
    for (const HostArray& array : arrays) inputs.push_back(work.use(upload(device->context, array)));
    Tensor result = blaming_arguments([&] { return kOps.at(name)(inputs, numbers); });
    if (!result.is_dense()) result = cast(result, result.type);
    work.run({result});
    *bytes = work.read_bytes(result);
    layout = Layout::dense(result.type, result.shape);
  }
  const std::vector<size_t> extents(layout.shape.extents.rbegin(), layout.shape.extents.rend());
  const nb::capsule owner(bytes.get(), [](void* own) noexcept { delete static_cast<std::vector<std::byte>*>(own); });
  return {bytes.release()->data(), extents.size(), extents.data(), owner, nullptr, dtype_of(layout.type)};
}

}  // namespace

void bind_ops(nb::module_& module) {
  const nb::class_<WeightHandle> weight(module, "Weight");
  nb::class_<DeviceHandle>(module, "Device")
      .def("name", [](const DeviceHandle& device) { return device.share()->context.device(); })
      .def("weight", load_weight)
      .def("run", run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("open_device", open_device);
  module.def("devices", Context::devices, nb::call_guard<WithoutGil>());
  module.def("rope_frequencies", [](int dimensions, double base) {
    return blaming_arguments([&] { return rope_frequencies(dimensions, base); });
  });
}

}  // namespace wayra::python
