#include "backends/cuda/lowering.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "backends/cuda/arguments.h"
#include "backends/cuda/general.h"
#include "backends/cuda/matvec.h"
#include "backends/cuda/plain.h"
#include "base/error.h"

namespace wayra::cuda {
namespace {

// How a Linear step will run.
struct Route {
  LinearArguments linear;
  std::optional<MatvecPlan> matvec;
  GemmPlan plan;  // without a matvec
};

// The input of the coming step, if the step before has packed it.
struct Handoff {
  PackedRows rows;
  bool has_squares = false;
};

// Part of a step's first weight, and of its second if it is gated.
Prefetch prefetch_of(const LinearArguments& linear) {
  constexpr size_t kMostBytes = size_t{15} << 20;   // what memory delivers in an idle spell of five microseconds
  constexpr size_t kSmallMatrix = size_t{4} << 20;  // which is in its kernel's ring in no time
  constexpr size_t kLine = 128;
  const TiledMatrix& matrix = linear.projections[0].matrix;
  const size_t stretches = matrix.bytes() / Prefetch::kStride;
  if (matrix.bytes() <= kSmallMatrix) return {};
  const size_t share = kMostBytes / stretches / (linear.gated() ? 2 : 1) / kLine * kLine;
  return {.matrices = {matrix.data, linear.gated() ? linear.projections[1].matrix.data : nullptr},
          .stretches = static_cast<int>(stretches),
          .bytes = static_cast<int>(std::clamp<size_t>(share, kLine, Prefetch::kStride))};
}

class Lowering {
 public:
  Lowering(const Gpu& gpu, const Program& program, Workspace& workspace)
      : gpu_(gpu), program_(program), workspace_(workspace), result_{.phase = program.phase} {
    for (const Step& step : program.steps) {
      for (const Operand* input : step_inputs(step)) ++readers_[input->value];
      const auto* linear = std::get_if<step::Linear>(&step);
      routes_.push_back(linear != nullptr && !is_empty(step) ? std::optional(route(*linear)) : std::nullopt);
    }
  }

  LoweredProgram run() && {
    for (; index_ < program_.steps.size(); ++index_) {
      const Step& step = program_.steps[index_];
      result_.steps.emplace_back();
      if (!is_empty(step)) std::visit([this](const auto& typed) { lower(typed); }, step);
      for (const Operand* output : step_outputs(step)) written_.insert(output->value);
    }
    return std::move(result_);
  }

 private:
  static bool is_empty(const Step& step) { return step_outputs(step).front()->shape.elements() == 0; }

  Route route(const step::Linear& linear) {
    Route result{.linear = resolve(linear)};
    // The two kernels round differently, and the batch's size chooses between them.
    if (!gpu_.deterministic) result.matvec = plan_matvec(gpu_, result.linear, footprint_);
    if (result.matvec)
      footprint_ = footprint_ == Footprint::registers ? Footprint::shared_memory : Footprint::registers;
    if (!result.matvec) result.plan = plan_gemm(gpu_, result.linear, program_.phase);
    return result;
  }

  Launch& emit(Launch launch) { return result_.steps.back().emplace_back(std::move(launch)); }

  DeviceMemory& reserve(Workspace::Part part, size_t bytes) {
    std::shared_ptr<DeviceMemory>& memory = workspace_.parts[part];
    // Growing by half at least bounds what the older parts add up to.
    if (!memory || memory->bytes() < bytes)
      memory = allocate_zeroed(gpu_, std::max(bytes, memory ? memory->bytes() * 3 / 2 : 0));
    if (std::ranges::find(result_.memory, memory) == result_.memory.end()) result_.memory.push_back(memory);
    return *memory;
  }

  std::byte* reserve_partials(size_t bytes) { return reserve(Workspace::partials, bytes).address(); }
  std::byte* reserve_zeros(size_t bytes) { return reserve(Workspace::zeros, bytes).address(); }

  PackedRows reserve_packed(const Route& consumer) {
    PackedRows rows{.tile_tokens = consumer.plan.tile_tokens, .slices = consumer.linear.projections[0].matrix.slices()};
    const size_t tiles = ceil_div(consumer.linear.tokens, rows.tile_tokens);
    const size_t data_bytes = tiles * rows.slices * rows.slice_bytes();
    odd_ = !odd_;
    rows.data = reserve(odd_ ? Workspace::packed_odd : Workspace::packed_even,
                        data_bytes + tiles * rows.tile_tokens * sizeof(PackedRows::Token))
                    .address();
    rows.tokens = reinterpret_cast<PackedRows::Token*>(rows.data + data_bytes);
    return rows;
  }

  const Route* next_route() const {
    if (index_ + 1 == routes_.size()) return nullptr;
    const std::optional<Route>& next = routes_[index_ + 1];
    return next ? &*next : nullptr;
  }

  // The next step, if it wants all of `output` packed, as `tokens` rows.
  const Route* packing_consumer(const Operand& output, int tokens) const {
    const Route* next = next_route();
    if (next == nullptr || next->matvec) return nullptr;
    const Operand& input = std::get<step::Linear>(program_.steps[index_ + 1]).input;
    const bool same = input.value == output.value && input.offset == output.offset && input.shape[1] == tokens &&
                      input.shape.elements() == output.shape.elements();
    return same ? next : nullptr;
  }

  // The same, if the F32 form can be left unwritten and packing needs no look at a whole token.
  const Route* sole_packing_consumer(const Operand& output, int tokens) const {
    const Route* next = packing_consumer(output, tokens);
    const bool sole = next != nullptr && output.temporary && readers_.at(output.value) == 1 &&
                      next->linear.norm.weight == nullptr && next->linear.columns() % kSliceColumns == 0;
    return sole ? next : nullptr;
  }

  bool is_written(const Operand& operand) const { return written_.contains(operand.value); }

  bool follows_attention() const {
    return index_ > 0 && std::holds_alternative<step::SelfAttention>(program_.steps[index_ - 1]);
  }

  // Memory falls idle around attention: its steps are short, and each waits for the one before.
  void prefetch_next(Launch& launch) const {
    if (const Route* next = next_route(); next != nullptr && gpu_.pdl) launch.prefetch = prefetch_of(next->linear);
  }

  General general() {
    return {gpu_, result_.steps.back(), [this](size_t bytes) -> Buffer& { return reserve(Workspace::general, bytes); }};
  }

  void lower(const step::Plain& plain) {
    if (std::holds_alternative<op::Sample>(plain.op)) {
      emit(sample(gpu_, plain, reserve_partials(sample_workspace_bytes(plain)),
                  reinterpret_cast<int*>(reserve_zeros(sizeof(int) * plain.output.shape[0]))));
    } else if (!takes_tiled_matrix(plain)) {
      general().lower(plain);
    } else if (std::holds_alternative<op::GetRows>(plain.op)) {
      emit(get_tiled_rows(gpu_, tiled_matrix(plain.inputs[0]), plain.inputs[1], plain.output));
    } else {
      lower_tiled_product(plain.inputs[0], plain.inputs[1], plain.output);
    }
  }

  // As a Linear step, through dense copies of what is not dense.
  void lower_tiled_product(const Operand& weight, const Operand& x, const Operand& y) {
    General copies = general();
    const auto matrix = [&](Operand tensor) {
      const Shape shape{tensor.shape[0], tensor.shape.rows()};
      if (!tensor.is_dense()) return copies.temporary(Type::F32, shape);
      static_cast<Layout&>(tensor) = Layout::dense(Type::F32, shape);
      return tensor;
    };
    const step::Linear linear{.input = matrix(x), .projections = {{weight}}, .outputs = {matrix(y)}};
    if (!x.is_dense()) copies.lower({op::Copy{}, {x}, linear.input});
    lower(linear, route(linear));
    if (!y.is_dense()) copies.lower({op::Copy{}, {linear.outputs[0]}, y});
  }

  void lower(const step::Normalize& step) { general().lower(step); }

  void lower(const step::Experts& step) { fail("no CUDA kernel runs {}", step_label(step)); }
  void lower(const step::DeltaNet& step) { fail("no CUDA kernel runs {}", step_label(step)); }

  void lower(const step::Linear& linear) { lower(linear, routes_[index_].value()); }

  void lower(const step::Linear& linear, const Route& own) {
    if (!own.matvec) return lower_gemm(linear, own);
    Launch& launch = emit(matvec(gpu_, *own.matvec, reserve_zeros(own.matvec->mailbox_bytes())));
    launch.may_start_early = std::ranges::none_of(
        linear.projections, [&](const auto& projection) { return projection.bias && is_written(*projection.bias); });
    if (follows_attention()) prefetch_next(launch);
  }

  void lower_gemm(const step::Linear& step, const Route& own) {
    const LinearArguments& linear = own.linear;
    Handoff input = std::exchange(handoff_, {});
    if (input.rows.data == nullptr) {
      input = {reserve_packed(own), true};
      emit(pack_rows(gpu_, linear, {linear.norm, input.rows}));
    }
    GemmArguments arguments{.linear = linear, .input = input.rows, .splits = own.plan.splits};
    const bool biased = linear.projections[0].bias != nullptr || linear.projections[1].bias != nullptr;
    if (arguments.splits > 1) {
      const size_t bytes = sizeof(float) * arguments.splits * linear.tokens * linear.rows_before(linear.count);
      arguments.partials = reinterpret_cast<float*>(reserve_partials(bytes));
    } else if (linear.gated() && !biased && input.has_squares) {
      const Route* next = sole_packing_consumer(step.outputs[0], linear.tokens);
      if (next != nullptr && next->plan.tile_tokens == own.plan.tile_tokens) {
        handoff_.rows = arguments.packed_output = reserve_packed(*next);
      }
    }
    Launch& product = emit(gpu_.wgmma ? hopper_gemm(gpu_, arguments) : baseline_gemm(gpu_, arguments));
    if (arguments.splits == 1) return;
    if (follows_attention() && program_.phase == Phase::decode) prefetch_next(product);

    PackTarget target;
    if (const Route* next = linear.outputs() == 1 ? packing_consumer(step.outputs[0], linear.tokens) : nullptr) {
      target = {next->linear.norm, reserve_packed(*next)};
      handoff_ = {target.rows, true};
    }
    emit(finish_rows(gpu_, linear, arguments.partials, arguments.splits, target));
  }

  void lower(const step::SelfAttention& step) {
    AttentionArguments attention = resolve(step);
    if (const Route* next =
            attention.can_pack_heads() ? sole_packing_consumer(step.output, attention.tokens) : nullptr) {
      // An average of F16 values needs no scale.
      attention.packed_output = reserve_packed(*next);
      attention.packed_output.tokens = nullptr;
      handoff_.rows = attention.packed_output;
    }
    const bool decodes = program_.phase == Phase::decode && step.op.causal && attention.tokens <= kMaxGridRows;
    const bool appends_first = !decodes || attention.tokens != attention.sequence_count;
    if (appends_first) {
      std::byte* queries = reserve_partials(prefill_workspace_bytes(attention));
      emit(prepare_heads(gpu_, attention, queries));
      if (!decodes) return void(emit(prefill_attention(gpu_, attention, queries)));
    }
    Launch& launch = emit(decode_attention(gpu_, attention, reserve_zeros(decode_mailbox_bytes(gpu_, attention))));
    launch.may_start_early =
        !appends_first && std::ranges::none_of(step_inputs(program_.steps[index_]), [&](const Operand* input) {
          return input != &step.q && input != &step.k && input != &step.v && is_written(*input);
        });
    prefetch_next(launch);
  }

  const Gpu& gpu_;
  const Program& program_;
  Workspace& workspace_;
  std::vector<std::optional<Route>> routes_;  // of each step
  std::unordered_map<int, int> readers_;      // of each value
  std::unordered_set<int> written_;           // values, by the steps so far
  LoweredProgram result_;
  size_t index_ = 0;
  Handoff handoff_;
  bool odd_ = false;
  Footprint footprint_ = Footprint::registers;  // of the next matvec
};

}  // namespace

LoweredProgram lower(const Gpu& gpu, const Program& program, Workspace& workspace) {
  const Workspace before = workspace;
  LoweredProgram lowered = Lowering(gpu, program, workspace).run();
  // Steps that came before a part grew would keep its smaller forms alive.
  return workspace.parts == before.parts ? std::move(lowered) : Lowering(gpu, program, workspace).run();
}

}  // namespace wayra::cuda
