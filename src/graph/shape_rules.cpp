#include "graph/shape_rules.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "graph/sampling.h"

namespace wayra {
namespace {

bool is_float(Type type) { return type == Type::F32 || type == Type::F16 || type == Type::BF16; }
bool is_indices(const Tensor& x, int64_t count) { return x.type == Type::I32 && x.shape == Shape(count); }
bool is_f32(const Tensor& x, int rank = kMaxDims) { return x.type == Type::F32 && x.shape.rank() <= rank; }

class Rules {
 public:
  Rules(const Graph& graph, const Graph::Node& node) : graph_(graph), node_(node), in_(node.inputs) {}

  void operator()(op::Copy /*op*/) const {
    takes(1);
    const Type to = node_.output.type;
    rule(in_[0].type == Type::I32 ? to == Type::I32 : is_float(in_[0].type) && is_float(to),
         "it converts among F32, F16 and BF16, and I32 only to I32");
    gives(to, in_[0].shape);
  }

  void operator()(op::GetRows /*op*/) const {
    takes(2, true);
    const Tensor& table = in_[0];
    rule(is_weight(table) || table.type == Type::F32 || table.type == Type::I32,
         "the table must be a loaded weight, F32 or I32");
    rule(table.shape.rank() <= 2, "the table must be a matrix");
    rule(is_indices(in_[1], in_[1].shape[0]), "the ids must be an I32 vector");
    gives(table.type == Type::I32 ? Type::I32 : Type::F32, {table.shape[0], in_[1].shape[0]});
  }

  void operator()(op::Binary /*op*/) const {
    takes(2);
    rule(is_f32(in_[0]) && is_f32(in_[1]), "both must be F32");
    for (int axis = 0; axis < kMaxDims; ++axis) {
      rule(in_[1].shape[axis] == 1 || in_[1].shape[axis] == in_[0].shape[axis],
           "each extent of the second must be the first's, or 1");
    }
    gives(Type::F32, in_[0].shape);
  }

  void operator()(op::Unary /*op*/) const { maps_f32(); }

  void operator()(op::Norm op) const {
    maps_f32();
    rule(op.epsilon >= 0, "epsilon must not be negative");
  }

  void operator()(op::MatMul /*op*/) const {
    takes(2, true);
    const Tensor& weight = in_[0];
    rule(weight.shape.rank() <= 2 && (is_weight(weight) || is_f32(weight)),
         "the first must be a loaded weight or an F32 matrix");
    rule(is_f32(in_[1], 2), "the second must be an F32 matrix");
    rule(weight.shape[0] == in_[1].shape[0], "their rows must have one length");
    gives(Type::F32, {weight.shape[1], in_[1].shape[1]});
  }

  void operator()(op::Rope /*op*/) const {
    takes(3);
    const Tensor& x = in_[0];
    rule(is_f32(x, 3), "the first must be F32 [head size, heads, tokens]");
    rule(is_indices(in_[1], x.shape[2]), "it needs one I32 position for each token");
    rule(is_f32(in_[2], 1) && 2 * in_[2].shape[0] <= x.shape[0],
         "the frequencies must be an F32 vector of at most half the head size");
    gives(Type::F32, x.shape);
  }

  void operator()(op::CacheAppend /*op*/) const {
    takes(2);
    const Tensor& x = in_[0];
    rule(is_f32(x, 3), "the first must be F32 [head size, heads, tokens]");
    rule(is_indices(in_[1], x.shape[2]), "it needs one I32 slot for each token");
    check_cache(node_.output, x.shape[0]);
    rule(node_.output.shape[2] == x.shape[1], "the cache must have the same number of heads");
  }

  void operator()(op::Attention op) const {
    takes(7);
    const Tensor& q = in_[0];
    const Tensor& keys = in_[1];
    rule(is_f32(q, 3), "the queries must be F32 [head size, heads, tokens]");
    check_cache(keys, q.shape[0]);
    rule(in_[2].type == keys.type && in_[2].shape == keys.shape, "both caches must have one type and shape");
    rule(q.shape[1] % keys.shape[2] == 0, "the query heads must be a multiple of the cache's");
    rule(is_indices(in_[3], q.shape[2]), "it needs one I32 position for each token");
    const int64_t sequences = in_[5].shape[0];
    rule(is_indices(in_[4], sequences + 1) && is_indices(in_[5], sequences) && is_indices(in_[6], in_[6].shape[0]),
         "row starts, page starts and pages must be I32 vectors, with one more row start than page starts");
    rule(op.window >= 0, "the window must not be negative");
    rule(op.causal || op.window == 0, "only causal attention can have a window");
    gives(Type::F32, q.shape);
  }

  void operator()(op::Mask /*op*/) const {
    takes(3);
    rule(is_f32(in_[0], 2), "the logits must be an F32 matrix");
    rule(in_[1].type == Type::I32 && in_[1].shape.rows() == in_[1].shape[1] &&
             in_[1].shape[0] * op::Mask::kBits >= in_[0].shape[0],
         "the masks must be an I32 matrix with a bit for each token");
    rule(in_[2].type == Type::I32 && in_[2].shape == Shape(in_[0].shape[1]),
         "it needs one I32 index for each row of logits");
    gives(Type::F32, in_[0].shape);
  }

  void operator()(op::Sample /*op*/) const {
    takes(2);
    rule(is_f32(in_[0], 2), "the logits must be an F32 matrix");
    rule(in_[1].type == Type::I32 && in_[1].shape == Shape(kSampleSettingsWords, in_[0].shape[1]),
         "it needs one I32 row of settings for each row of logits");
    gives(Type::I32, in_[0].shape[1]);
  }

 private:
  void rule(bool holds, std::string_view text) const {
    if (!holds) [[unlikely]] {
      refuse(text);
    }
  }

  [[noreturn]] void refuse(std::string_view text) const {
    std::string inputs;
    for (const Tensor& x : in_) inputs += fmt::format("{}{} {}", inputs.empty() ? "" : ", ", x.type, x.shape);
    fail("{} of {} into {} {}: {}", op_name(node_.op), inputs, node_.output.type, node_.output.shape, text);
  }

  bool is_weight(const Tensor& x) const {
    const Buffer* buffer = graph_.values()[x.value].buffer;
    return buffer != nullptr && buffer->is_weight();
  }

  void takes(size_t count, bool first_may_be_weight = false) const {
    rule(in_.size() == count, "that is the wrong number of operands");
    const auto belongs = [&](const Tensor& x) { return x.graph == &graph_; };
    rule(std::ranges::all_of(in_, belongs) && belongs(node_.output), "all must belong to one graph");
    rule(!is_weight(node_.output), "a loaded weight cannot be written");
    for (size_t i = 0; i < count; ++i) {
      rule(!is_weight(in_[i]) || (i == 0 && first_may_be_weight),
           "a loaded weight can only be the weight of MUL_MAT or the table of GET_ROWS");
      rule(in_[i].value != node_.output.value, "it cannot write what it reads");
    }
  }

  void gives(Type type, const Shape& shape) const {
    rule(node_.output.type == type && node_.output.shape == shape, "the output has the wrong type or shape");
  }

  void maps_f32() const {
    takes(1);
    rule(is_f32(in_[0]), "it takes F32");
    gives(Type::F32, in_[0].shape);
  }

  void check_cache(const Tensor& cache, int64_t head_size) const {
    rule(cache.type == Type::F16 || cache.type == Type::F32, "a cache must be F16 or F32");
    rule(cache.shape[0] == head_size && cache.shape[1] == kPageTokens,
         "a cache must be [head size, tokens in a page, heads, pages]");
  }

  const Graph& graph_;
  const Graph::Node& node_;
  const std::vector<Tensor>& in_;
};

}  // namespace

void check_operands(const Graph& graph, const Graph::Node& node) { std::visit(Rules(graph, node), node.op); }

}  // namespace wayra
