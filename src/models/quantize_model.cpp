#include "models/quantize_model.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/keyed_hash.h"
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

// Of the weights from the `first`. All rows of a matrix share theirs.
void spread_importance(const HostTensor& entry, const Shape& shape, int64_t first, std::span<float> importance) {
  for (int64_t done = 0; done < std::ssize(importance);) {
    const int64_t column = (first + done) % shape[0];
    const int64_t matrix = (first + done) / shape[0] / shape[1];
    const int64_t count = std::min(shape[0] - column, std::ssize(importance) - done);
    dequantize(Type::F32, &entry.bytes[byte_size(Type::F32, matrix * shape[0] + column)],
               importance.subspan(done, count));
    done += count;
  }
}

// Converts `count` weights from the `first`, into `converted` unless they already have the type.
void convert_task(const HostTensor& tensor, int64_t first, int64_t count, const TensorPlan& plan,
                  std::byte* converted) {
  std::array<float, kTask> value_buffer, importance_buffer;
  const std::span values = std::span(value_buffer).first(count);
  const std::span importance = std::span(importance_buffer).first(plan.importance != nullptr ? count : 0);
  dequantize(tensor.type, tensor.bytes.data() + byte_size(tensor.type, first), values);
  if (plan.importance != nullptr) spread_importance(*plan.importance, tensor.shape, first, importance);
  if (plan.type == tensor.type ? all_finite(values) : quantize(plan.type, values, converted, importance)) return;
  if (!all_finite(values)) fail("tensor {} holds a NaN or an infinity; the model is damaged", printable(tensor.name));
  fail("tensor {} has values too large for {}; use BF16 or F32", printable(tensor.name), plan.type);
}

void write_tensor(const HostTensor& tensor, const TensorPlan& plan, ThreadPool& pool, std::span<std::byte> buffer,
                  GgufWriter& writer) {
  if (tensor.type == Type::I32) return writer.write(tensor.bytes);
  for (int64_t first = 0; first < tensor.shape.elements(); first += kPiece) {
    const int64_t count = std::min(kPiece, tensor.shape.elements() - first);
    pool.for_each(ceil_div(count, kTask), [&](int64_t task, int /*thread*/) {
      const int64_t start = task * kTask;
      convert_task(tensor, first + start, std::min(kTask, count - start), plan, &buffer[byte_size(plan.type, start)]);
    });
    const auto source = tensor.bytes.subspan(byte_size(tensor.type, first), byte_size(tensor.type, count));
    writer.write(plan.type == tensor.type ? source : buffer.first(byte_size(plan.type, count)));
    if (tensor.mapped) drop_resident_pages(source);
  }
}

void assign_importance(const ModelFile& model, const ModelFile& imatrix, std::vector<TensorPlan>& plans) {
  std::unordered_map<std::string_view, const HostTensor*, KeyedHash> entries;
  for (const HostTensor& entry : imatrix.tensors) entries[entry.name] = &entry;
  bool any = false;
  for (size_t index = 0; index < plans.size(); ++index) {
    const HostTensor& tensor = model.tensors[index];
    const auto found = entries.find(tensor.name);
    if (found == entries.end()) continue;
    any = true;
    const int64_t given = found->second->shape.elements();
    const int64_t needed = tensor.shape.elements() / tensor.shape[1];
    require(given == needed, "{} has {} values for {}, which needs {}; it was made for another model", imatrix.source,
            given, printable(tensor.name), needed);
    if (is_quantized(plans[index].type) && plans[index].type != tensor.type) plans[index].importance = found->second;
  }
  require(any, "{} has no entry for any tensor of {}", imatrix.source, model.source);
}

void record_imatrix(const ModelFile& imatrix, Metadata& metadata) {
  metadata.set("quantize.imatrix.file", std::filesystem::path(imatrix.source).filename().string());
  if (const auto* datasets = imatrix.metadata.texts("imatrix.datasets"); datasets != nullptr && !datasets->empty()) {
    metadata.set("quantize.imatrix.dataset", datasets->front());
  }
  metadata.set("quantize.imatrix.entries_count", static_cast<uint32_t>(imatrix.tensors.size()));
  if (const auto chunks = imatrix.metadata.integer("imatrix.chunk_count")) {
    metadata.set("quantize.imatrix.chunks_count", static_cast<uint32_t>(*chunks));
  }
}

}  // namespace

std::vector<TensorPlan> plan_tensors(const ModelFile& model, const Mix& mix, const MixOptions& options) {
  require(!model.tensors.empty(), "{} holds no tensors", model.source);
  std::vector<TensorPlan> plans;
  for (const Type type : choose_types(model, mix, options)) {
    const HostTensor& tensor = model.tensors[plans.size()];
    if (type != tensor.type && is_quantized(tensor.type) && !options.allow_requantize) {
      fail(
          "{}: tensor {} is already {}, and quantizing twice adds the errors up; start from F16, BF16 or F32 weights, "
          "or pass --allow-requantize",
          model.source, printable(tensor.name), tensor.type);
    }
    plans.push_back({type});
  }
  if (options.imatrix) assign_importance(model, *options.imatrix, plans);
  return plans;
}

void quantize_model(const ModelFile& model, const std::filesystem::path& output, const Mix& mix,
                    const QuantizeOptions& options, const std::function<void(size_t, const TensorPlan&)>& progress) {
  std::error_code absent;
  require(!std::filesystem::equivalent(model.source, output, absent),
          "{} is the input, and its weights would be lost; write to another file", output.native());
  require(!options.imatrix || !std::filesystem::equivalent(options.imatrix->source, output, absent),
          "{} is the importance matrix, which would be lost; write to another file", output.native());
  const std::vector<TensorPlan> plans = plan_tensors(model, mix, options);
  std::vector<HostTensor> planned;
  planned.reserve(plans.size());
  for (const HostTensor& tensor : model.tensors) {
    planned.push_back({.name = tensor.name, .type = plans[planned.size()].type, .shape = tensor.shape});
  }
  Metadata metadata = model.metadata;
  metadata.set("general.quantization_version", kQuantizationVersion);
  metadata.set("general.file_type", mix.file_type);
  if (options.imatrix) record_imatrix(*options.imatrix, metadata);

  ThreadPool pool(options.threads);
  std::vector<std::byte> buffer(byte_size(Type::F32, kPiece));
  GgufWriter writer(output, metadata, planned);
  for (size_t index = 0; index < plans.size(); ++index) {
    if (progress) progress(index, plans[index]);
    write_tensor(model.tensors[index], plans[index], pool, buffer, writer);
  }
  writer.commit();
}

}  // namespace wayra
