#include "models/quantize_model.h"

#include <algorithm>
#include <array>

#include "base/mapped_file.h"
#include "base/portable.h"
#include "base/printable.h"
#include "base/thread_pool.h"
#include "formats/gguf_writer.h"
#include "quant/convert.h"

namespace wayra {
namespace {

// In weights; both are whole blocks of every type. A task's floats stay in the first-level cache.
constexpr int64_t kTask = 4096;
constexpr int64_t kPiece = 1024 * kTask;

constexpr uint32_t kQuantizationVersion = 2;  // of the block layouts

// Converts `count` weights from the `first`, into `converted` unless they already have the type.
void convert_task(const HostTensor& tensor, int64_t first, int64_t count, Type type, std::byte* converted) {
  std::array<float, kTask> buffer;
  const std::span values(buffer.data(), static_cast<size_t>(count));
  dequantize(tensor.type, tensor.bytes.data() + byte_size(tensor.type, first), values);
  if (!all_finite(values)) fail("tensor {} holds a NaN or an infinity; the model is damaged", printable(tensor.name));
  if (type == tensor.type) return;
  quantize(type, values, converted);
  dequantize(type, converted, values);
  if (!all_finite(values)) fail("tensor {} has values too large for {}; use BF16 or F32", printable(tensor.name), type);
}

void write_tensor(const HostTensor& tensor, Type type, ThreadPool& pool, std::span<std::byte> buffer,
                  GgufWriter& writer) {
  if (tensor.type == Type::I32) return writer.write(tensor.bytes);
  for (int64_t first = 0; first < tensor.shape.elements(); first += kPiece) {
    const int64_t count = std::min(kPiece, tensor.shape.elements() - first);
    pool.for_each(ceil_div(count, kTask), [&](int64_t task, int /*thread*/) {
      const int64_t start = task * kTask;
      convert_task(tensor, first + start, std::min(kTask, count - start), type, &buffer[byte_size(type, start)]);
    });
    const auto source = tensor.bytes.subspan(byte_size(tensor.type, first), byte_size(tensor.type, count));
    writer.write(type == tensor.type ? source : buffer.first(byte_size(type, count)));
    if (tensor.mapped) drop_resident_pages(source);
  }
}

std::vector<HostTensor> plan_tensors(const ModelFile& model, const Mix& mix, const QuantizeOptions& options) {
  require(!model.tensors.empty(), "{} holds no tensors", model.source);
  const std::vector<Type> types = choose_types(model, mix, options);
  std::vector<HostTensor> planned;
  for (size_t index = 0; index < types.size(); ++index) {
    const HostTensor& tensor = model.tensors[index];
    if (types[index] != tensor.type && is_quantized(tensor.type) && !options.allow_requantize) {
      fail(
          "{}: tensor {} is already {}, and quantizing twice adds the errors up; start from F16, BF16 or F32 weights, "
          "or pass --allow-requantize",
          model.source, printable(tensor.name), tensor.type);
    }
    planned.push_back({.name = tensor.name, .type = types[index], .shape = tensor.shape});
  }
  return planned;
}

}  // namespace

void quantize_model(const ModelFile& model, const std::filesystem::path& output, const Mix& mix,
                    const QuantizeOptions& options, const std::function<void(size_t, Type)>& progress) {
  std::error_code absent;
  require(!std::filesystem::equivalent(model.source, output, absent),
          "{} is the input, and its weights would be lost; write to another file", output.native());
  const std::vector<HostTensor> planned = plan_tensors(model, mix, options);
  Metadata metadata = model.metadata;
  metadata.set("general.quantization_version", kQuantizationVersion);
  metadata.set("general.file_type", mix.file_type);

  ThreadPool pool(options.threads);
  std::vector<std::byte> buffer(byte_size(Type::F32, kPiece));
  GgufWriter writer(output, metadata, planned);
  for (size_t index = 0; index < planned.size(); ++index) {
    if (progress) progress(index, planned[index].type);
    write_tensor(model.tensors[index], planned[index].type, pool, buffer, writer);
  }
  writer.commit();
}

}  // namespace wayra
