#include "graph/shape_rules.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "base/error.h"
#include "graph/sampling.h"

namespace wayra {
namespace {

bool is_indices(const Tensor& x, const Shape& shape) { return x.type == Type::I32 && x.shape == shape; }
bool is_f32(const Tensor& x, int rank = kMaxDims) { return x.type == Type::F32 && x.shape.rank() <= rank; }
bool is_f32(const Tensor& x, const Shape& shape) { return x.type == Type::F32 && x.shape == shape; }
bool is_multiple(int64_t whole, int64_t part) { return part == 0 ? whole == 0 : whole % part == 0; }
bool is_i32_value(double x) { return x == std::trunc(x) && x >= INT32_MIN && x <= INT32_MAX; }

bool broadcasts(const Shape& from, const Shape& to) {
  return std::ranges::equal(from.extents, to.extents, [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

// True if each axis steps over all that the axes with smaller strides reach.
bool has_distinct_places(const Layout& x) {
  for (int axis = 0; axis < kMaxDims; ++axis) {
    Layout inner = x;
    for (int other = 0; other < kMaxDims; ++other) {
      if (other == axis || x.strides[other] > x.strides[axis]) inner.shape[other] = 1;
    }
    if (x.shape[axis] > 1 && x.strides[axis] < inner.reach()) return x.shape.elements() == 0;
  }
  return true;
}

struct Allowed {
  bool optional = false;  // one more input
  bool weight = false;    // as the first input
  bool empty = false;     // an empty input, though the output is not
};

class Rules {
 public:
  Rules(const Graph& graph, const Graph::Node& node)
      : graph_(graph), node_(node), in_(node.inputs), out_(node.output) {}

  void operator()(op::Copy /*op*/) const {
    takes(1);
    const bool has_i32 = in_[0].type == Type::I32 || out_.type == Type::I32;
    rule(!has_i32 || (!is_quantized(in_[0].type) && !is_quantized(out_.type)), "I32 converts only to and from floats");
    rule(in_[0].shape.elements() == out_.shape.elements(), "the number of elements differs");
  }

  void operator()(op::Fill op) const {
    takes(0);
    rule(!is_quantized(out_.type), "it gives floats or I32");
    const double last = op.first + op.step * static_cast<double>(std::max<int64_t>(out_.shape[0] - 1, 0));
    rule(out_.type != Type::I32 || (is_i32_value(op.first) && is_i32_value(op.step) && is_i32_value(last)),
         "the values must be whole numbers that I32 holds");
  }

  void operator()(op::Repeat /*op*/) const {
    takes(1);
    rule(!is_quantized(in_[0].type), "it takes floats or I32");
    rule(std::ranges::equal(out_.shape.extents, in_[0].shape.extents, is_multiple),
         "each extent of the output must be a multiple of the input's");
    gives(in_[0].type, out_.shape);
  }

  void operator()(op::GetRows /*op*/) const {
    takes(2, {.weight = true, .empty = true});
    const Tensor& table = in_[0];
    const int64_t count = in_[1].shape[0];
    check_ids(table, count);
    gives(table.type == Type::I32 ? Type::I32 : Type::F32, {table.shape[0], count, table.shape[2], table.shape[3]});
  }

  void operator()(op::SetRows /*op*/) const {
    takes(2);
    const Tensor& x = in_[0];
    rule(x.type == (out_.type == Type::I32 ? Type::I32 : Type::F32), "the rows must be F32, or I32 for an I32 table");
    rule(x.shape == Shape(out_.shape[0], x.shape[1], out_.shape[2], out_.shape[3]),
         "the rows must have the table's extents, but for their number");
    check_ids(out_, x.shape[1]);
  }

  void operator()(op::Binary /*op*/) const {
    takes(2);
    rule(is_float(in_[0].type) && is_float(in_[1].type), "both must be F32, F16 or BF16");
    rule(broadcasts(in_[1].shape, in_[0].shape), "each extent of the second must be the first's, or 1");
    gives(in_[0].type, in_[0].shape);
  }

  void operator()(op::Unary op) const {
    maps_floats();
    rule(op.kind != op::Unary::Kind::clamp || op.a <= op.b, "the lower bound must not be above the upper");
    rule(op.kind != op::Unary::Kind::soft_cap || op.a > 0, "the cap must be above 0");
  }

  void operator()(op::Norm op) const { norms(op.epsilon); }
  void operator()(op::L2Norm op) const { norms(op.epsilon); }

  void operator()(op::Reduce op) const {
    const bool indexes = op.kind == op::Reduce::Kind::argmax;
    takes(1, {.empty = !indexes});
    const Shape& shape = in_[0].shape;
    rule(is_float(in_[0].type), "it takes F32, F16 or BF16");
    rule(!indexes || (shape[0] > 0 && shape[0] <= INT32_MAX), "a row must have 1 to 2^31 - 1 elements");
    gives(indexes ? Type::I32 : Type::F32, {1, shape[1], shape[2], shape[3]});
  }

  void operator()(op::CumSum /*op*/) const { maps_f32(); }
  void operator()(op::Tri /*op*/) const { maps_f32(); }

  void operator()(op::Argsort /*op*/) const {
    takes(1);
    const Shape& shape = in_[0].shape;
    rule(is_f32(in_[0]) && shape[0] <= INT32_MAX, "it takes F32 rows of fewer than 2^31 elements");
    gives(Type::I32, {std::min(out_.shape[0], shape[0]), shape[1], shape[2], shape[3]});
  }

  void operator()(op::Softmax /*op*/) const {
    maps_f32({.optional = true});
    rule(in_.size() == 1 || (is_float(in_[1].type) && broadcasts(in_[1].shape, in_[0].shape)),
         "the mask must be floats, and each of its extents the first's, or 1");
  }

  void operator()(op::SolveTri /*op*/) const {
    takes(2);
    const Shape& shape = in_[1].shape;
    rule(is_f32(in_[1]) && is_f32(in_[0], {shape[1], shape[1], shape[2], shape[3]}),
         "it takes F32 [n, n, ...] and [k, n, ...]");
    gives(Type::F32, shape);
  }

  void operator()(op::MatMul /*op*/) const {
    takes(2, {.weight = true, .empty = true});
    const Shape& a = in_[0].shape;
    const Shape& x = in_[1].shape;
    check_factors();
    rule(is_multiple(x[2], a[2]) && is_multiple(x[3], a[3]),
         "the second's last two extents must be multiples of the first's");
    gives(Type::F32, {a[1], x[1], x[2], x[3]});
  }

  void operator()(op::ExpertMatMul /*op*/) const {
    takes(3, {.weight = true, .empty = true});
    const Shape& x = in_[1].shape;
    const int64_t used = in_[2].shape[0];
    check_factors();
    rule(in_[0].shape.rank() <= 3, "the experts must be [k, n, count]");
    rule(is_indices(in_[2], {used, x[2]}) && (x[1] == 1 || x[1] == used) && x[3] == 1,
         "it takes rows [k, used or 1, tokens] and I32 ids [used, tokens]");
    gives(Type::F32, {in_[0].shape[1], used, x[2]});
  }

  void operator()(op::Rope /*op*/) const {
    takes(3, {.optional = true});
    const Tensor& x = in_[0];
    rule(is_f32(x, 3), "the first must be F32 [head size, heads, tokens]");
    rule(is_indices(in_[1], {x.shape[2], in_[1].shape[1]}), "it needs one I32 position for each token, on each axis");
    rule(is_f32(in_[2], 1) && 2 * in_[2].shape[0] <= x.shape[0],
         "the frequencies must be an F32 vector of at most half the head size");
    rule(in_.size() == 3 || is_indices(in_[3], in_[2].shape), "it needs one I32 axis for each frequency");
    gives(Type::F32, x.shape);
  }

  void operator()(op::CacheAppend /*op*/) const {
    takes(2);
    const Tensor& x = in_[0];
    rule(is_f32(x, 3), "the first must be F32 [head size, heads, tokens]");
    rule(is_indices(in_[1], x.shape[2]), "it needs one I32 slot for each token");
    check_cache(out_, x.shape[0]);
    rule(out_.shape[2] == x.shape[1], "the cache must have the same number of heads");
  }

  void operator()(op::Attention op) const {
    takes(7, {.optional = true});
    const Tensor& q = in_[0];
    const Tensor& keys = in_[1];
    const Tensor& values = in_[2];
    rule(is_f32(q, 3), "the queries must be F32 [head size, heads, tokens]");
    check_cache(keys, q.shape[0]);
    check_cache(values, values.shape[0]);
    rule(values.shape[2] == keys.shape[2] && values.shape[3] == keys.shape[3],
         "both caches must have the same heads and pages");
    rule(is_multiple(q.shape[1], keys.shape[2]), "the query heads must be a multiple of the cache's");
    rule(is_indices(in_[3], q.shape[2]), "it needs one I32 position for each token");
    const int64_t sequences = in_[5].shape[0];
    rule(is_indices(in_[4], sequences + 1) && is_indices(in_[5], sequences) && is_indices(in_[6], in_[6].shape[0]),
         "row starts, page starts and pages must be I32 vectors, with one more row start than page starts");
    rule(in_.size() == 7 || is_f32(in_[7], Shape(q.shape[1])), "it needs one F32 sink for each query head");
    rule(op.window >= 0 && op.soft_cap >= 0, "the window and the soft cap must not be negative");
    rule(op.causal || op.window == 0, "only causal attention can have a window");
    gives(Type::F32, {values.shape[0], q.shape[1], q.shape[2]});
  }

  void operator()(op::ShortConvolution /*op*/) const {
    takes(6);
    const Shape& x = in_[0].shape;
    const int64_t count = in_[1].shape[0];
    rule(is_f32(in_[0], 2), "the first must be F32 [channels, tokens]");
    rule(count >= 2 && is_f32(in_[1], {count, x[0]}), "the taps must be F32 [2 or more, channels]");
    rule(is_f32(in_[5], {x[0], count - 1, in_[5].shape[2]}), "the states must be F32 [channels, taps - 1, slots]");
    check_recurrence(x[1]);
    gives(Type::F32, x);
  }

  void operator()(op::DeltaRule op) const {
    takes(9);
    const Shape& q = in_[0].shape;
    const Shape& v = in_[2].shape;
    rule(is_f32(in_[0], 3) && is_f32(in_[1], q), "q and k must both be F32 [key size, key heads, tokens]");
    rule(is_f32(in_[2], 3) && v[2] == q[2] && is_multiple(v[1], q[1]),
         "v must be F32 [value size, a multiple of the key heads, tokens]");
    rule(is_f32(in_[3], {v[1], v[2]}) && is_f32(in_[4], {v[1], v[2]}), "decay and beta must be F32 [heads, tokens]");
    rule(is_f32(in_[8], {v[0], q[0], v[1], in_[8].shape[3]}),
         "the states must be F32 [value size, key size, heads, slots]");
    rule(op.epsilon >= 0, "epsilon must not be negative");
    check_recurrence(v[2]);
    gives(Type::F32, v);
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
    for (const Tensor& x : in_) inputs += fmt::format("{}{} {}", inputs.empty() ? " of " : ", ", x.type, x.shape);
    fail("{}{} into {} {}: {}", op_name(node_.op), inputs, node_.output.type, node_.output.shape, text);
  }

  void takes(size_t count, Allowed allowed = {}) const {
    rule(in_.size() == count || (allowed.optional && in_.size() == count + 1), "that is the wrong number of operands");
    const auto belongs = [&](const Tensor& x) { return x.graph == &graph_; };
    rule(std::ranges::all_of(in_, belongs) && belongs(out_), "all must belong to one graph");
    rule(!is_weight(out_), "a loaded weight cannot be written");
    rule(out_.is_dense() || has_distinct_places(out_), "elements of the output may share a place");
    for (size_t i = 0; i < in_.size(); ++i) {
      rule(!is_weight(in_[i]) || (i == 0 && allowed.weight),
           "a loaded weight can only be the weight of MUL_MAT or MUL_MAT_ID, or the table of GET_ROWS");
      rule(in_[i].value != out_.value, "it cannot write what it reads");
    }
    const bool scatters =
        std::holds_alternative<op::SetRows>(node_.op) || std::holds_alternative<op::CacheAppend>(node_.op);
    rule(allowed.empty || !has_empty_input(node_) || (scatters ? in_[0] : out_).shape.elements() == 0,
         "an input that it needs is empty");
  }

  void gives(Type type, const Shape& shape) const {
    rule(out_.type == type && out_.shape == shape, "the output has the wrong type or shape");
  }

  void maps_f32(Allowed allowed = {}) const {
    takes(1, allowed);
    rule(is_f32(in_[0]), "it takes F32");
    gives(Type::F32, in_[0].shape);
  }

  void maps_floats() const {
    takes(1);
    rule(is_float(in_[0].type), "it takes F32, F16 or BF16");
    gives(in_[0].type, in_[0].shape);
  }

  void norms(float epsilon) const {
    maps_floats();
    rule(epsilon >= 0, "epsilon must not be negative");
  }

  void check_ids(const Tensor& table, int64_t count) const {
    rule(is_indices(in_[1], {count, table.shape[2], table.shape[3]}),
         "the ids must be an I32 vector for each matrix of the table");
  }

  void check_factors() const {
    rule(in_[0].type != Type::I32, "the first must be floats or quantized");
    rule(is_f32(in_[1]), "the second must be F32");
    rule(in_[0].shape[0] == in_[1].shape[0], "their rows must have one length");
  }

  void check_cache(const Tensor& cache, int64_t head_size) const {
    rule(is_cache_type(cache.type), "a cache must be F32, F16, BF16, Q8_0 or Q4_0");
    rule(cache.shape[0] == head_size && cache.shape[1] == kPageTokens,
         "a cache must be [head size, tokens in a page, heads, pages]");
  }

  // Of the last four inputs.
  void check_recurrence(int64_t tokens) const {
    const auto last = in_.end() - 4;
    const int64_t sequences = last[1].shape[0];
    rule(is_indices(last[0], sequences + 1) && is_indices(last[1], sequences) && is_indices(last[2], tokens),
         "it needs I32 vectors: a row start and a load for each sequence, a last row start, and a save for each token");
    const Tensor& states = in_.back();
    rule(has_distinct_places(states), "elements of the states may share a place");
    rule(std::none_of(in_.begin(), in_.end() - 1, [&](const Tensor& x) { return graph_.overlap(x, states); }),
         "the states cannot share memory with another input");
  }

  const Graph& graph_;
  const Graph::Node& node_;
  const std::vector<Tensor>& in_;
  const Tensor& out_;
};

}  // namespace

void check_extents(const Shape& shape) {
  int64_t elements = 1;
  for (const int64_t extent : shape.extents) {
    require(extent >= 0 && !__builtin_mul_overflow(elements, std::max<int64_t>(extent, 1), &elements) &&
                elements <= kMaxElements,
            "a tensor of shape {} has a negative extent or more than 2^48 elements", shape);
  }
}

void check_storable(Type type, const Shape& shape) {
  check_extents(shape);
  require(type == Type::I32 || is_cache_type(type), "{} {} must be loaded as a weight", type, shape);
  require(shape[0] % type_info(type).block == 0, "the rows of {} {} are not whole blocks of {}", type, shape,
          type_info(type).block);
}

Graph& graph_of(const Tensor& x) {
  require(x.graph != nullptr, "a tensor was used before it was given a value");
  return *x.graph;
}

bool is_weight(const Tensor& x) {
  const Buffer* buffer = graph_of(x).values()[x.value].buffer;
  return buffer != nullptr && buffer->is_weight();
}

bool has_empty_input(const Graph::Node& node) {
  return std::ranges::any_of(node.inputs, [](const Tensor& x) { return x.shape.elements() == 0; });
}

void check_operands(const Graph& graph, const Graph::Node& node) { std::visit(Rules(graph, node), node.op); }

}  // namespace wayra
