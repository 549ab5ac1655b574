// Chooses the kernel for a product, and the shape of its groups.

#include <algorithm>
#include <bit>

#include "backends/portable/general/general.h"
#include "backends/portable/general/plans.h"
#include "backends/portable/kernels/cooperative/cooperative.h"
#include "backends/portable/kernels/experts.h"
#include "backends/portable/kernels/products.h"
#include "backends/portable/products.h"
#include "backends/portable/weights.h"
#include "base/portable.h"

namespace wayra::portable {
namespace {

using Targets = std::span<const Product::Target>;

enum class Method : uint8_t { dots, matvec, matmul, cooperative };

// The least that the kernels need.
constexpr int kMatvecThreads = 64;
constexpr int kMatvecWords = kMaxMatvecTokens * kBlockColumns;
constexpr int kMatmulWords = kRunColumns * kSmallGroup;

Type type_of(const Product::Target& target) { return target.projection.weight.type; }
int64_t rows_of(const Product::Target& target) { return target.projection.weight.shape[1]; }
int64_t matrices_of(const Product& product) { return product.targets[0].projection.weight.shape[2]; }
int64_t batches_of(const Product& product) { return product.targets[0].output.shape[2]; }

bool is_aligned(const Placed& x) {
  const auto stride = [&](int axis) { return x.shape[axis] == 1 ? 0 : x.strides[axis]; };
  return x.strides[0] == 1 && x.data.bits % 16 == 0 && (x.shape[0] | stride(1) | stride(2)) % 4 == 0;
}

// The matvec reads the weights again for every few tokens, but the tiled kernel computes a whole tile of them.
bool suits_matvec(const Product& product, const Limits& limits, const Mode& mode) {
  if (mode.deterministic) return mode.phase == Phase::decode;
  const int64_t tokens = product.x.shape[1];
  if (product.ids) return tokens == 1 || tokens * batches_of(product) < 4 * matrices_of(product);
  return tokens <= (limits.software || limits.cooperative_matrix ? 8 : 32);
}

// Leaves an input that the kernel can read, and a norm only if it can apply it.
void prepare_input(Planner& planner, Product& product, bool applies_norm) {
  const Shape shape = product.x.shape;
  const auto is_readable = [&] { return is_aligned(product.x) && shape[0] % kRunColumns == 0; };
  if (const auto& norm = product.norm;
      norm && !(applies_norm && is_readable() && !norm->op.centered && !norm->bias && is_aligned(norm->weight))) {
    const Placed normed = make_temporary(planner, Type::F32, shape);
    plan_normalize(planner, {*norm, as_operand(product.x), as_operand(normed)});
    product.x = normed;
    product.norm.reset();
  }
  if (is_readable()) return;
  const Placed padded =
      make_temporary(planner, Type::F32, {round_up<int64_t>(shape[0], kRunColumns), shape[1], shape[2]});
  if (padded.shape != shape) plan(planner, op::Fill{0, 0}, {}, padded);
  Placed inside = padded;
  inside.shape = shape;
  plan(planner, op::Copy{}, {product.x}, inside);
  product.x = padded;
}

ProductParameters parameters_of(const Product& product, Targets targets) {
  const Placed& x = product.x;
  const auto batches = static_cast<int>(batches_of(product));
  const auto matrices = static_cast<int>(matrices_of(product));
  ProductParameters result{.x = x.data,
                           .norm_weight = product.norm ? address_of(product.norm->weight) : Address{},
                           .residual = product.residual,
                           .x_token_stride = x.strides[1],
                           .x_batch_stride = x.shape[2] == 1 ? 0 : x.strides[2],
                           .output_batch_stride = targets[0].output.strides[2],
                           .columns = static_cast<int>(targets[0].projection.weight.shape[0]),
                           .tokens = static_cast<int>(x.shape[1]),
                           .batches = batches,
                           .matrices = matrices,
                           .first_matrix = product.first_matrix,
                           .share = std::max(batches / matrices, 1),
                           .activation = product.activation,
                           .gated = product.gated,
                           .aligned = product.residual.bits == Address::kUnset || product.residual.bits % 16 == 0,
                           .epsilon = product.norm ? product.norm->op.epsilon : 0};
  const std::array places{&result.a, &result.b, &result.c};
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto& [projection, output] = targets[i];
    *places[i] = {address_of(projection.weight),
                  address_of(projection.bias),
                  output.data,
                  output.strides[1],
                  static_cast<int>(rows_of(targets[i])),
                  type_of(targets[i]) != type_of(targets[0])};
    if (!is_aligned(output) || (projection.bias && !is_aligned(*projection.bias))) result.aligned = 0;
  }
  return result;
}

// Stripes of `height` rows, as stripe_at counts them.
int count_stripes(const Product& product, Targets targets, int height) {
  int64_t count = 0;
  for (const auto& target : product.gated ? targets.first(1) : targets)
    count += ceil_div<int64_t>(rows_of(target), height);
  return static_cast<int>(count);
}

Launch matvec_launch(const Limits& limits, const Product& product, Targets targets, const Mode& mode) {
  ProductParameters parameters = parameters_of(product, targets);
  if (product.ids) parameters.ids = product.ids->data;
  Variant variant{"matvec", limits.software ? kMatvecThreads : std::min(limits.max_threads, 256)};
  for (const auto& target : targets)
    set_format(limits, type_of(target), variant.constants,
               type_of(target) == type_of(targets[0]) ? 0 : kFormatConstants);
  const bool floats = is_float(type_of(targets[0]));
  const int tokens = parameters.tokens > 1 && !product.ids && !mode.deterministic ? kMaxMatvecTokens : 1;
  variant.constants[10] = tokens;
  variant.constants[11] = floats || limits.software ? 0 : 4;

  const int teams = variant.threads / kTileRows;
  const int block_words =
      tokens * (kBlockColumns / kStagedColumns) * (floats || limits.reads_formats ? kStagedColumns : kStagedWords);
  parameters.chunk_blocks = std::min<int>(teams, std::bit_floor<unsigned>(limits.shared_words / block_words));
  variant.shared_words = std::max(parameters.chunk_blocks * block_words, 2 * tokens * variant.threads);

  // Fewer slices leave more tiles to share a group's staging, but fewer groups to fill the device.
  const int tiles = count_stripes(product, targets, kTileRows) << parameters.gated;
  const auto groups = [&](int slices) { return ceil_div(tiles, teams / slices); };
  const int64_t enough = std::min<int64_t>(limits.compute_units, kMaxGroups / 2);
  int slices = std::min<int>({teams >> parameters.gated, parameters.chunk_blocks,
                              static_cast<int>(std::bit_ceil<unsigned>(ceil_div(parameters.columns, kBlockColumns)))});
  while (slices > 1 && int64_t{groups(slices / 2)} * parameters.batches >= enough) slices /= 2;
  parameters.slice_shift = ceil_log2(slices);
  return make_launch(variant, {groups(slices), ceil_div(parameters.tokens, tokens), parameters.batches}, parameters);
}

Launch dots_launch(const Limits& limits, const Product& product, Targets targets) {
  ProductParameters parameters = parameters_of(product, targets);
  if (product.ids) parameters.ids = product.ids->data;
  Variant variant{"weight_dots", std::min(limits.max_threads, kMatvecThreads)};
  set_format(limits, type_of(targets[0]), variant.constants);
  const int groups = std::min(ceil_div(count_stripes(product, targets, 4), variant.threads), kMaxGroups);
  return make_launch(variant, {groups, parameters.tokens, parameters.batches}, parameters);
}

// Each expert's last tile may be all but empty.
int count_token_tiles(const Product& product, int side) {
  if (!product.ids) return static_cast<int>(ceil_div<int64_t>(product.x.shape[1], side));
  const int64_t choices = product.ids->shape.elements();
  return static_cast<int>(std::min(choices, choices / side + matrices_of(product) + 1));
}

int choose_side(const Product& product, Targets targets, const Limits& limits) {
  constexpr int kSmall = 64;
  constexpr int kLarge = 128;
  if (limits.software || !limits.allows(2 * kLarge, 2 * kRunColumns * kLarge)) return kSmall;
  if (product.ids) return product.ids->shape.elements() >= kLarge * matrices_of(product) ? kLarge : kSmall;
  const int64_t groups = int64_t{count_token_tiles(product, kLarge)} * batches_of(product) *
                         count_stripes(product, targets, product.gated ? kLarge / 2 : kLarge);
  return product.x.shape[1] > kSmall && 4 * groups >= int64_t{3} * limits.compute_units ? kLarge : kSmall;
}

void group_by_expert(Planner& planner, Product& product, int side) {
  const auto choices = static_cast<int>(product.ids->shape.elements());
  const int tiles = count_token_tiles(product, side);
  product.order = planner.workspace(choices * sizeof(int));
  product.tiles = planner.workspace(sizeof(int) * 4 * tiles);
  planner.launch({"group_experts", kExpertThreads, 2 * (kMaxExperts + 1)}, {1, 1, 1},
                 GroupExpertsParameters{product.ids->data, product.order, product.tiles, choices,
                                        static_cast<int>(matrices_of(product)), side, tiles});
}

Launch matmul_launch(Planner& planner, Product& product, Targets targets) {
  const int side = choose_side(product, targets, planner.limits());
  if (product.ids && product.order.bits == Address::kUnset) group_by_expert(planner, product, side);
  ProductParameters parameters = parameters_of(product, targets);
  parameters.order = product.order;
  parameters.tiles = product.tiles;
  Variant variant{"matmul", 2 * side, 2 * kRunColumns * side};
  set_format(planner.limits(), type_of(targets[0]), variant.constants);
  variant.constants[5] = planner.limits().software ? 1 : 8;
  return make_launch(variant,
                     {count_token_tiles(product, side), count_stripes(product, targets, side >> parameters.gated),
                      product.ids ? 1 : parameters.batches},
                     parameters);
}

// How many of `targets`, from the first on, one launch can take. The matvec has room for two block formats.
size_t count_compatible(Targets targets, bool matvec) {
  const Type first = type_of(targets[0]);
  Type second = first;
  size_t count = 1;
  for (; count < targets.size(); ++count) {
    const Type type = type_of(targets[count]);
    if (type == first || type == second) continue;
    if (!matvec || second != first || is_float(first) || is_float(type)) break;
    second = type;
  }
  return count;
}

int cooperative_words(int side) { return (kGroupRows + side) * (4 * (kStepQuads + 1) + 1); }
int count_steps(const Product& product) {
  return static_cast<int>(ceil_div<int64_t>(product.x.shape[0], kStepColumns));
}

// F32 weights keep all their bits.
bool suits_cooperative(const Product& product, const Limits& limits) {
  return limits.cooperative_matrix && limits.shared_words >= cooperative_words(limits.software ? 64 : 128) &&
         std::ranges::none_of(product.targets, [](const auto& target) { return type_of(target) == Type::F32; });
}

// Returns the input as cooperative/pack.kernel leaves it, with rows of 32-bit words.
Placed pack_input(Planner& planner, const Product& product) {
  const Shape& shape = product.x.shape;
  const int64_t words = count_steps(product) * kStepColumns / 2 + kPackedTailBytes / 4;
  const Placed packed = make_temporary(planner, Type::F32, {words, shape[2], shape[1]});
  const int threads = planner.limits().software ? kSmallGroup : 256;
  planner.launch({"cooperative/pack", threads, threads}, {static_cast<int>(shape[1]), static_cast<int>(shape[2]), 1},
                 PackParameters{parameters_of(product, Targets(product.targets).first(1)), packed.data});
  return {{Type::F32, shape, {1, packed.strides[2], packed.strides[1], 0}}, packed.data};
}

// Parts of the columns, for a product whose groups alone would leave much of the device idle.
int choose_splits(const Product& product, const Limits& limits, const Mode& mode, int side) {
  constexpr int kGroupsOfUnit = 2;
  constexpr int kLeastSteps = 8;
  if (mode.deterministic || product.ids || product.gated || batches_of(product) > 1) return 1;
  const int64_t groups =
      int64_t{count_token_tiles(product, side)} * count_stripes(product, product.targets, kGroupRows);
  const int64_t room = kGroupsOfUnit * int64_t{limits.compute_units} / groups;
  return static_cast<int>(std::clamp<int64_t>(count_steps(product) / kLeastSteps, 1, std::max<int64_t>(room, 1)));
}

// With `split_steps`, the batches of the outputs are the parts.
void launch_cooperative(Planner& planner, const Product& product, int side, int split_steps) {
  const int width = planner.limits().subgroup_width;
  for (Targets rest = product.targets; !rest.empty();) {
    const Targets targets = rest.first(count_compatible(rest, false));
    ProductParameters parameters = parameters_of(product, targets);
    parameters.order = product.order;
    parameters.tiles = product.tiles;
    if (split_steps > 0) {
      parameters.share = parameters.batches;
      parameters.aligned = 1;
    }
    // Sub-groups of 32 are best with 128 sums to a thread. Others have fewer registers.
    Variant variant{"cooperative/product", width == 16 || width == 64 ? 256 : 128, cooperative_words(side)};
    set_format(planner.limits(), type_of(targets[0]), variant.constants);
    variant.constants[5] = side;
    const Groups groups{count_token_tiles(product, side),
                        count_stripes(product, targets, kGroupRows >> parameters.gated),
                        product.ids ? 1 : parameters.batches};
    Launch launch = make_launch(variant, groups, SplitProductParameters{parameters, split_steps});
    launch.independent = rest.size() < product.targets.size();
    planner.emit(std::move(launch));
    rest = rest.subspan(targets.size());
  }
}

void plan_split(Planner& planner, const Product& product, int side, int splits) {
  const int split_steps = ceil_div(count_steps(product), splits);
  Product parts{.x = product.x, .activation = kNoActivation, .first_matrix = product.first_matrix};
  // The projections of one launch share the stride between batches, so their parts lie side by side in one tensor.
  int64_t rows = 0;
  for (const auto& target : product.targets) rows += round_up<int64_t>(rows_of(target), 4);
  Placed rest =
      make_temporary(planner, Type::F32, {rows, product.x.shape[1], ceil_div(count_steps(product), split_steps)});
  for (const auto& target : product.targets) {
    parts.targets.push_back({{target.projection.weight}, rest});
    rest.data = rest.data + i64{sizeof(float)} * round_up<int64_t>(rows_of(target), 4);
  }
  launch_cooperative(planner, parts, side, split_steps);
  for (size_t i = 0; i < parts.targets.size(); ++i) {
    const Placed& sums = parts.targets[i].output;
    ProductParameters parameters = parameters_of(product, Targets(product.targets).subspan(i, 1));
    parameters.x = sums.data;
    parameters.x_token_stride = sums.strides[1];
    parameters.x_batch_stride = sums.strides[2];
    parameters.batches = static_cast<int>(sums.shape[2]);
    Launch launch = make_launch({"cooperative/join", kSmallGroup},
                                {ceil_div(parameters.a.rows, 4 * kSmallGroup), parameters.tokens, 1}, parameters);
    launch.independent = i > 0;
    planner.emit(std::move(launch));
  }
}

void plan_cooperative(Planner& planner, Product& product, const Mode& mode) {
  const Limits& limits = planner.limits();
  const bool is_large = !limits.software && product.x.shape[1] > 64;
  const int side = product.ids ? choose_side(product, product.targets, limits) : is_large ? 128 : 64;
  if (product.ids && product.order.bits == Address::kUnset) group_by_expert(planner, product, side);
  Product packed = product;
  packed.x = pack_input(planner, product);
  const int splits = choose_splits(product, limits, mode, side);
  if (splits > 1) return plan_split(planner, packed, side, splits);
  launch_cooperative(planner, packed, side, 0);
}

Method choose_method(const Product& product, const Limits& limits, const Mode& mode) {
  if (!limits.allows(kMatvecThreads, kMatvecWords)) return Method::dots;
  if (suits_matvec(product, limits, mode) || !limits.allows(kSmallGroup, kMatmulWords) ||
      (product.ids && matrices_of(product) > kMaxExperts)) {
    return Method::matvec;
  }
  return suits_cooperative(product, limits) ? Method::cooperative : Method::matmul;
}

void launch_product(Planner& planner, Product& product, Method method, const Mode& mode) {
  if (method == Method::cooperative) return plan_cooperative(planner, product, mode);
  for (Targets rest = product.targets; !rest.empty();) {
    const Targets targets = rest.first(count_compatible(rest, method == Method::matvec));
    Launch launch = method == Method::matvec   ? matvec_launch(planner.limits(), product, targets, mode)
                    : method == Method::matmul ? matmul_launch(planner, product, targets)
                                               : dots_launch(planner.limits(), product, targets);
    launch.independent = rest.size() < product.targets.size();
    planner.emit(std::move(launch));
    rest = rest.subspan(targets.size());
  }
}

// What `target` is for one part of its weight.
Product::Target part_of(Planner& planner, Product::Target target, const WeightPart& part) {
  const auto cut = [&](Placed x) {
    x.data = x.data + i64{sizeof(float)} * part.first_row;
    x.shape[0] = part.rows.shape[1];
    return x;
  };
  auto& [weight, bias] = target.projection;
  weight = part.rows;
  if (bias) bias = dense_copy(planner, as_operand(cut(*bias)));
  target.output = cut(target.output);
  return target;
}

void launch_in_parts(Planner& planner, Product& product, Method method, const Mode& mode) {
  const Product whole = product;
  for (size_t i = 0; i < whole.targets.size(); i += whole.gated ? 2 : 1) {
    const std::vector<WeightPart> parts = parts_of(whole.targets[i].projection.weight);
    const std::vector<WeightPart> ups = whole.gated ? parts_of(whole.targets[1].projection.weight) : parts;
    for (size_t j = 0; j < parts.size(); ++j) {
      product.targets = {part_of(planner, whole.targets[i], parts[j])};
      if (whole.gated) product.targets.push_back(part_of(planner, whole.targets[1], ups[j]));
      if (whole.residual.bits != Address::kUnset)
        product.residual = whole.residual + i64{sizeof(float)} * parts[j].first_row;
      launch_product(planner, product, method, mode);
    }
  }
  product.targets = whole.targets;
  product.residual = whole.residual;
}

}  // namespace

bool fits_products(const Operand& weight, int64_t tokens) {
  constexpr int64_t kMaxColumns = int64_t{1} << 24;
  return is_loaded(weight) && weight.shape[0] <= kMaxColumns && tokens <= kMaxGroups;
}

void plan_product(Planner& planner, Product& product, const Mode& mode) {
  const Method method = choose_method(product, planner.limits(), mode);
  prepare_input(planner, product, method == Method::matvec || method == Method::cooperative);
  const auto is_whole = [](const Product::Target& target) { return parts_of(target.projection.weight).size() == 1; };
  (std::ranges::all_of(product.targets, is_whole) ? launch_product : launch_in_parts)(planner, product, method, mode);
}

}  // namespace wayra::portable
