// The public API, through the shared library and include/ alone.

#include <gmock/gmock.h>
#include <wayra/wayra.h>

#include <cmath>
#include <numeric>
#include <optional>

namespace wayra {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;

#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; }, ThrowsMessage<std::runtime_error>(HasSubstr(text)))

class Library : public ::testing::TestWithParam<std::string> {
 protected:
  // 1, 2, 3 ...
  Array counting(Type type, const Shape& shape) const {
    std::vector<int32_t> values(shape.elements());
    std::iota(values.begin(), values.end(), 1);
    return context_.array(type, shape, values);
  }

  Tensor input(const Shape& shape, Type type = Type::F32) { return work_.use(counting(type, shape)); }

  std::vector<float> result(const Tensor& x) {
    work_.run({x});
    return work_.read(x);
  }

  Context context_{GetParam(), {.threads = 2}};
  Computation work_{context_};
};

TEST_P(Library, ReadsAnyViewOfAResult) {
  const Tensor y = scale(input({3, 2}), 10);
  EXPECT_THAT(result(transpose(slice(y, 0, 1, 2))), ElementsAre(20, 50, 30, 60));
  EXPECT_THAT(work_.read(view(y, {2, 2}, {0, 5, 0, 0})), ElementsAre(10, 10, 60, 60));
}

TEST_P(Library, ARunSeesNewDataAndNewOps) {
  const Array x = counting(Type::F16, 2);
  const Tensor y = work_.use(x) * work_.use(x);
  EXPECT_THAT(result(y), ElementsAre(1, 4));
  x.write(std::vector{3.0F, -5.0F});
  EXPECT_THAT(result(y), ElementsAre(9, 25));
  EXPECT_THAT(result(sum(y)), ElementsAre(34));
}

TEST_P(Library, WritesInPlaceAndOverItsOwnInput) {
  const Tensor x = input({2, 2});
  const Tensor before = cast(x, Type::F32);
  copy(transpose(x), x);
  copy(x + x, x);
  EXPECT_THAT(result(before), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(work_.read(x), ElementsAre(2, 6, 4, 8));
  work_.run();
  EXPECT_THAT(work_.read(x), ElementsAre(4, 8, 12, 16));
}

TEST_P(Library, ATemporaryMayBeOverwrittenBetweenItsReaders) {
  const Tensor x = scale(input(3), 2);
  const Tensor first = -x;
  copy(slice(x, 0, 0, 2), slice(x, 0, 1, 2));
  EXPECT_THAT(result(concat(first, x, 0)), ElementsAre(-2, -4, -6, 2, 2, 4));
}

TEST_P(Library, IntegersStayExact) {
  const Tensor x = work_.use(context_.array(Type::I32, {2, 2}, std::vector{16777217, INT32_MIN, INT32_MAX, -16777219}));
  const Tensor y = reshape(transpose(x), 4);
  work_.run({y});
  EXPECT_THAT(work_.read_integers(y), ElementsAre(16777217, INT32_MAX, INT32_MIN, -16777219));
}

TEST_P(Library, EmptyTensorsGiveEmptyOrNeutralResults) {
  const Tensor none = input({0, 2});
  EXPECT_THAT(result(silu(none)), IsEmpty());
  EXPECT_THAT(result(sum_rows(none)), ElementsAre(0, 0));
  EXPECT_THAT(result(concat(none, input({1, 2}), 0)), ElementsAre(1, 2));
  EXPECT_ERROR(argmax(none), "ARGMAX of F32 [0, 2]");
}

TEST_P(Library, WeightsServeManyComputationsAndOutliveTheirContext) {
  std::optional<Context> context(std::in_place, GetParam());
  const Array weight = context->weight(Type::Q4_K, {256, 2}, std::vector(512, 0.25F));
  const Array x = context->array(Type::F32, 256, std::vector(256, 1.0F));
  Computation one(*context);
  Computation other(*context, true);
  context.reset();
  for (Computation* work : {&one, &other}) {
    const Tensor y = matmul(work->use(weight), work->use(x));
    work->run({y});
    EXPECT_THAT(work->read(y), Pointwise(FloatNear(0.5F), {64.0F, 64.0F}));
  }
  EXPECT_ERROR(work_.use(x), "belongs to another context");
}

TEST_P(Library, BytesComeBackAsTheyWent) {
  const Tensor x = input({32, 2}, Type::Q8_0);
  const Array again = context_.array(Type::Q8_0, 32);
  again.write(work_.read_bytes(slice(x, 1, 1, 1)));
  EXPECT_EQ(work_.read(work_.use(again)), work_.read(slice(x, 1, 1, 1)));
  EXPECT_NEAR(work_.read(x)[63], 64, 0.1);
}

TEST_P(Library, MistakesAreErrorsThatNameTheOp) {
  const Tensor x = input({4, 3});
  EXPECT_ERROR(matmul(x, input({5, 2})), "MUL_MAT of F32 [4, 3], F32 [5, 2]");
  EXPECT_ERROR(concat(x, input({4, 2}), 0), "CONCAT of F32 [4, 3], F32 [4, 2]");
  EXPECT_ERROR(cumsum(input(4, Type::F16)), "CUMSUM of F16 [4]");
  EXPECT_ERROR(repeat(x, {6, 3}), "REPEAT of F32 [4, 3] into F32 [6, 3]");
  EXPECT_ERROR(top_k(x, 5), "TOP_K of F32 [4, 3]");
  EXPECT_ERROR(softmax(x, 1, input(3)), "SOFT_MAX of F32 [4, 3], F32 [3]");
  EXPECT_ERROR(solve_tri(x, x), "SOLVE_TRI of F32 [4, 3], F32 [4, 3]");
  EXPECT_ERROR(group_norm(x, 2, 0), "GROUP_NORM of F32 [4, 3]");
  EXPECT_ERROR(acc(x, x, {1, 4, 0, 0}, 1), "ACC of F32 [4, 3], F32 [4, 3]");
  EXPECT_ERROR(pad(x, {-1, 0, 0, 0}, {}), "PAD of F32 [4, 3]");
  EXPECT_ERROR(attention(x, input({4, 2}), input({4, 2})), "FLASH_ATTN_EXT of F32 [4, 3], F32 [4, 2], F32 [4, 2]");
  EXPECT_ERROR(fill(work_.graph(), Type::I32, 3, 0, 0.5), "FILL into I32 [3]");
  EXPECT_ERROR(cast(x, Type::Q8_0), "CPY of F32 [4, 3]");
}

TEST_P(Library, ViewsCannotLeaveOrTearTheirMemory) {
  const Tensor x = input({4, 3});
  EXPECT_ERROR(view(x, {4, 3}, {1, 5, 0, 0}), "it leaves the tensor's memory");
  EXPECT_ERROR(view(x, 2, {-1, 0, 0, 0}, 5), "it leaves the tensor's memory");
  EXPECT_ERROR(view(x, 3, {INT64_MAX, 0, 0, 0}), "it leaves the tensor's memory");
  EXPECT_ERROR(copy(input({3, 2}), view(x, {3, 2}, {1, 2, 0, 0})), "elements of the output may share a place");
  const Tensor blocks = input({64, 2}, Type::Q8_0);
  EXPECT_ERROR(transpose(blocks), "rows must stay dense");
  EXPECT_ERROR(slice(blocks, 0, 16, 32), "whole blocks of 32");
}

TEST_P(Library, MisuseOfMemoryIsAnError) {
  const Array weight = context_.weight(Type::F16, {2, 2}, std::vector(4, 1.0F));
  EXPECT_ERROR(work_.read(silu(input(2))), "name it among the results");
  EXPECT_ERROR(work_.read(work_.use(weight)), "get_rows gives its values");
  EXPECT_ERROR(weight.write(std::vector(4, 1.0F)), "cannot be written");
  EXPECT_ERROR(context_.array(Type::F32, 3, std::vector(2, 1.0F)), "takes 12 bytes of F32, but 8 were given");
  EXPECT_ERROR(context_.array(Type::Q4_K, 256), "must be loaded as a weight");
  EXPECT_ERROR(context_.array(Type::F32, -1), "negative extent");
  EXPECT_ERROR(context_.weight(Type::Q4_K, 100, std::vector(100, 1.0F)), "whole blocks of 256");
  EXPECT_ERROR(Computation(context_).run({input(2)}), "not a tensor of this computation");
  EXPECT_ERROR(Context("tpu"), "unknown device 'tpu'");
}

INSTANTIATE_TEST_SUITE_P(, Library, ::testing::ValuesIn(Context::devices()),
                         [](const auto& named) { return named.param; });

}  // namespace
}  // namespace wayra
