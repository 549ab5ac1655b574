#include "wayra/graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "file_helpers.h"

namespace wayra {
namespace {

class UnbackedBuffer : public Buffer {
 public:
  explicit UnbackedBuffer(size_t bytes, bool is_weight = false) : Buffer(nullptr, bytes, is_weight) {}
};

// Where each element lies, in order.
std::vector<int64_t> places(const Tensor& x) {
  std::vector<int64_t> result;
  for (int64_t index = 0; index < x.shape.elements(); ++index) {
    int64_t place = x.offset;
    int64_t rest = index;
    for (int axis = 0; axis < kMaxDims; rest /= x.shape[axis++]) place += rest % x.shape[axis] * x.strides[axis];
    result.push_back(place);
  }
  return result;
}

// Whether any strides put the elements of `shape` at `wanted`. A step along each axis fixes what they must be.
bool has_strides(const Shape& shape, const std::vector<int64_t>& wanted) {
  Tensor view{Layout::dense(Type::F32, shape)};
  view.offset = wanted[0];
  for (int axis = 0; axis < kMaxDims; ++axis) {
    if (shape[axis] > 1) view.strides[axis] = wanted[view.strides[axis]] - wanted[0];
  }
  return places(view) == wanted;
}

TEST(Graph, ReshapeCopiesOnlyWhenNoStridesDescribeIt) {
  const std::vector<Shape> shapes{{24}, {2, 12}, {12, 1, 2}, {4, 3, 2}, {3, 2, 4}, {2, 2, 3, 2}, {1, 6, 4}, {8, 3}};
  for (const Shape& from : shapes) {
    std::array axes{0, 1, 2, 3};
    do {
      for (int padded = 0; padded < kMaxDims; ++padded) {
        Graph graph;
        Shape stored = from;
        ++stored[padded];
        const Tensor x = permute(slice(graph.temporary(Type::F32, stored), padded, 1, from[padded]), axes);
        for (const Shape& to : shapes) {
          const Tensor y = reshape(x, to);
          ASSERT_EQ(y.value == x.value, has_strides(to, places(x))) << format_as(x.shape) << format_as(to);
          ASSERT_TRUE(y.value == x.value ? places(y) == places(x) : y.is_dense());
        }
      }
    } while (std::ranges::next_permutation(axes).found);
  }
}

TEST(Graph, ErrorsNameTheOpAndItsOperands) {
  Graph graph;
  const Tensor x = graph.temporary(Type::F32, {8, 3});
  const Tensor ids = graph.temporary(Type::I32, 2);
  const Tensor cache = graph.temporary(Type::F16, {8, kPageTokens, 2, 1});
  EXPECT_TRUE(fails_saying("MUL_MAT of F32 [7, 5], F32 [8, 3] into F32 [5, 3]: their rows must have one length",
                           [&] { matmul(graph.temporary(Type::F32, {7, 5}), x); }));
  EXPECT_TRUE(fails_saying("ADD of F32 [8, 3], F32 [8, 2]", [&] { x + graph.temporary(Type::F32, {8, 2}); }));
  EXPECT_TRUE(fails_saying("the number of elements differs", [&] { copy(ids, x); }));
  EXPECT_TRUE(fails_saying("SILU of I32 [2]", [&] { silu(ids); }));
  EXPECT_TRUE(fails_saying("the ids must be an I32 vector", [&] { get_rows(x, x); }));
  EXPECT_TRUE(fails_saying("one I32 position for each token", [&] { rope(x, ids, x, {}); }));
  EXPECT_TRUE(fails_saying("the same number of heads", [&] { cache_append(cache, x, slice(ids, 0, 0, 1)); }));
  EXPECT_TRUE(fails_saying("a multiple of the cache's", [&] { attention(x, cache, cache, {ids, ids, ids, ids}, {}); }));
  EXPECT_TRUE(fails_saying("one I32 row of settings", [&] { sample(x, ids); }));
  EXPECT_TRUE(fails_saying("cannot write what it reads", [&] { graph.add(op::Copy{}, {x}, x); }));
  Graph other;
  EXPECT_TRUE(fails_saying("one graph", [&] { x + other.temporary(Type::F32, 8); }));
  EXPECT_TRUE(fails_saying("before it was given a value", [&] { silu(Tensor{}); }));
  EXPECT_TRUE(graph.nodes().empty());
}

TEST(Graph, ViewsStayInsideTheirMemory) {
  Graph graph;
  UnbackedBuffer buffer(96);
  const Tensor x = graph.external(buffer, Type::F32, {8, 3});
  EXPECT_TRUE(fails_saying("does not fit a buffer of 96 bytes", [&] { graph.external(buffer, Type::F32, {8, 3}, 4); }));
  EXPECT_TRUE(fails_saying("not aligned", [&] { graph.external(buffer, Type::F32, 2, 2); }));
  EXPECT_TRUE(fails_saying("more than 2^48 elements", [&] { graph.temporary(Type::F32, {INT64_MAX, 2}); }));
  EXPECT_TRUE(fails_saying("a negative extent", [&] { graph.temporary(Type::F32, {4, -1}); }));
  EXPECT_TRUE(fails_saying("axis 1 has no 2 elements from 2 on", [&] { slice(x, 1, 2, 2); }));
  EXPECT_TRUE(fails_saying("each axis once", [&] { permute(x, {0, 1, 1, 3}); }));
  EXPECT_TRUE(fails_saying("the number of elements differs", [&] { reshape(x, 25); }));
  EXPECT_TRUE(fails_saying("not a whole temporary", [&] { graph.output(slice(silu(x), 1, 0, 2), buffer); }));
}

TEST(Graph, LoadedWeightsAreUsedWhole) {
  Graph graph;
  UnbackedBuffer buffer(1, true);
  const Tensor weight = graph.external(buffer, Type::F32, {32, 4});
  EXPECT_EQ(matmul(weight, graph.temporary(Type::F32, {32, 7})).shape, Shape(4, 7));
  EXPECT_TRUE(fails_saying("can only be used whole", [&] { slice(weight, 1, 0, 2); }));
  EXPECT_TRUE(fails_saying("can only be the weight of MUL_MAT", [&] { weight + weight; }));
  EXPECT_TRUE(fails_saying("cannot be a loaded weight", [&] { graph.external(buffer, Type::Q4_K, {32, 4}); }));
}

}  // namespace
}  // namespace wayra
