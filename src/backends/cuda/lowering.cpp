#include "backends/cuda/lowering.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backends/cuda/arguments.h"
#include "backends/cuda/experts.h"
#include "backends/cuda/general.h"
#include "backends/cuda/plain.h"
#include "backends/cuda/routing.h"
#include "backends/portable/general/general.h"
#include "device/axes.h"

namespace wayra::cuda {
namespace {

// How a Linear step will run.
struct Route {
  LinearArguments linear;
  bool matvec = false;
  GemmPlan plan;  // without a matvec
};

// The input of the coming step, if the step before has packed it.
struct Handoff {
  PackedRows rows;
  bool has_squares = false;
};

// [k, tokens, matrices] as [k, matrices, tokens], which is the order of slots.
Operand by_slot(Operand x) {
  swap_axes(x, 1, 2);
  return x;
}

// From one row to the next, if rows are dense and evenly spaced.
std::optional<int> row_stride(const Operand& x) {
  const int64_t stride = x.shape[1] > 1 ? x.strides[1] : x.shape[2] > 1 ? x.strides[2] : x.shape[0];
  const bool even = x.shape[2] == 1 || x.strides[2] == stride * x.shape[1];
  return x.strides[0] == 1 && even && x.reach() <= kMaxExtent ? std::optional(static_cast<int>(stride)) : std::nullopt;
}

class Lowering {
 public:
  Lowering(const Gpu& gpu, const Program& program, Workspace& workspace)
      : gpu_(gpu), program_(program), emitter_(gpu, program.phase, workspace) {
    for (const Step& step : program.steps) {
      for (const Operand* input : step_inputs(step)) ++readers_[input->value];
      const auto* linear = std::get_if<step::Linear>(&step);
      routes_.push_back(linear != nullptr ? std::optional(route(resolve(*linear))) : std::nullopt);
    }
  }

  LoweredProgram run() && {
    for (; index_ < program_.steps.size(); ++index_) {
      const Step& step = program_.steps[index_];
      emitter_.begin_step();
      const bool routes = route_early();
      std::visit([this](const auto& typed) { lower(typed); }, step);
      // So the router has ended before any later step starts.
      if (routes) emitter_.launches().back().overlap.release = Overlap::Release::after_wait;
      for (const Operand* output : step_outputs(step)) written_[output->value] = emitter_.count();
    }
    return std::move(emitter_).finish();
  }

 private:
  Route route(const LinearArguments& linear) const {
    if (emitter_.fits_matvec(linear)) return {linear, true};
    return {linear, false, plan_gemm(gpu_, linear, program_.phase)};
  }

  General general() {
    return {gpu_, emitter_.launches(),
            [this](size_t bytes) -> Buffer& { return emitter_.reserve(Workspace::general, bytes); }};
  }

  PackedRows reserve_packed(const Route& consumer) {
    return emitter_.reserve_packed(consumer.linear, consumer.plan.tile_tokens);
  }

  // The next step, if it wants all of `output` packed, as `tokens` rows.
  const Route* packing_consumer(const Operand* output, int tokens) const {
    if (output == nullptr || index_ + 1 == routes_.size()) return nullptr;
    const std::optional<Route>& next = routes_[index_ + 1];
    if (!next || next->matvec) return nullptr;
    const Operand& input = std::get<step::Linear>(program_.steps[index_ + 1]).input;
    const bool same = input.value == output->value && input.offset == output->offset && input.shape[1] == tokens &&
                      input.shape.elements() == output->shape.elements();
    return same ? &*next : nullptr;
  }

  // The same, if the F32 form can be left unwritten and packing needs no look at a whole token.
  const Route* sole_packing_consumer(const Operand* output, int tokens) const {
    const Route* next = packing_consumer(output, tokens);
    const bool sole = next != nullptr && output->temporary && readers_.at(output->value) == 1 &&
                      next->linear.norm.weight == nullptr && next->linear.columns() % kSliceColumns == 0;
    return sole ? next : nullptr;
  }

  // The launches up to the last that wrote something that `step` reads, but for `activations`.
  int launches_needed(const Step& step, std::initializer_list<const Operand*> activations) const {
    int needed = 0;
    for (const Operand* input : step_inputs(step)) {
      const auto found = written_.find(input->value);
      if (found != written_.end() && std::ranges::find(activations, input) == activations.end()) {
        needed = std::max(needed, found->second);
      }
    }
    return needed;
  }

  bool reads_only_constants(std::initializer_list<const Operand*> activations) const {
    return launches_needed(program_.steps[index_], activations) == 0;
  }

  void lower(const step::Plain& plain) {
    if (std::holds_alternative<op::Sample>(plain.op)) {
      emitter_.emit(sample(gpu_, plain, emitter_.reserve_array(Workspace::partials, sample_workspace_bytes(plain)),
                           emitter_.reserve_array<int>(Workspace::zeros, plain.output.shape[0])));
    } else if (is_tuned_attention(plain)) {
      lower_attention(resolve_attention(plain), plain.output, {plain.inputs.data()});
    } else if (takes_tiled_stack(plain)) {
      lower_stack_product(plain);
    } else if (!takes_tiled_matrix(plain)) {
      general().lower(plain);
    } else if (std::holds_alternative<op::GetRows>(plain.op)) {
      emitter_.emit(get_tiled_rows(gpu_, tiled_matrix(plain.inputs[0]), plain.inputs[1], plain.output));
    } else {
      General copies = general();
      with_dense(copies, plain.inputs[1], plain.output, [&](const Operand& x, const Operand& y) {
        lower_linear(route(resolve(step::Linear{.input = x, .projections = {{plain.inputs[0]}}, .outputs = {y}})),
                     nullptr, true);
      });
    }
  }

  // Calls `product` with x and y as dense matrices, which are copies where need be.
  template <class Product>
  static void with_dense(General& copies, const Operand& x, const Operand& y, const Product& product) {
    const auto matrix = [](Operand tensor) {
      static_cast<Layout&>(tensor) = Layout::dense(Type::F32, {tensor.shape[0], tensor.shape.rows()});
      return tensor;
    };
    const Operand input = matrix(portable::dense_copy(copies, x));
    portable::write_densely(copies, y, [&](const Operand& output) { product(input, matrix(output)); });
  }

  // An ExpertMatMul, or a MatMul in which each token meets every matrix.
  void lower_stack_product(const step::Plain& plain) {
    const bool routed = std::holds_alternative<op::ExpertMatMul>(plain.op);
    const Operand x = routed ? plain.inputs[1] : by_slot(plain.inputs[1]);
    const Operand y = routed ? plain.output : by_slot(plain.output);
    General copies = general();
    ExpertSlots slots{.count = static_cast<int>(y.shape.rows()),
                      .experts = static_cast<int>(plain.inputs[0].shape[2]),
                      .slots_per_input = static_cast<int>(y.shape[1] / x.shape[1])};
    if (routed) slots.ids = portable::dense_copy(copies, plain.inputs[2]).data<int32_t>();
    const auto product_of = [&](const Operand& input, const Operand& output, int input_stride, int output_stride) {
      slots.input_stride = input_stride, slots.output_stride = output_stride;
      ExpertProduct product{
          resolve(step::Linear{.input = input, .projections = {{plain.inputs[0]}}, .outputs = {output}}), slots};
      product.linear.tokens = static_cast<int>(x.shape.rows());
      return product;
    };
    if (const auto from = row_stride(x), to = row_stride(y); from && to) {
      const ExpertProduct product = product_of(x, y, *from, *to);
      if (takes_strides(emitter_, product)) return void(lower_expert_product(emitter_, product));
    }
    with_dense(copies, x, y, [&](const Operand& input, const Operand& output) {
      const auto product = product_of(input, output, static_cast<int>(x.shape[0]), static_cast<int>(y.shape[0]));
      finish(lower_expert_product(emitter_, product), nullptr);
    });
  }

  void lower(const step::Normalize& step) { general().lower(step); }

  void lower(const step::RowChain& step) { emitter_.emit(row_chain(gpu_, resolve(step))); }

  void lower(const step::DeltaNet& step) {
    DeltaNetArguments net = resolve(step);
    net.convolved = emitter_.reserve_array<float>(Workspace::hidden, step.mixed.shape.elements());
    emitter_.emit(delta_convolution(gpu_, net, program_.phase)).overlap.waits_first =
        !reads_only_constants({&step.mixed, &step.decay, &step.beta, &step.gate});
    // Where a chunk begins depends on the batch.
    if (program_.phase == Phase::prefill && gpu_.tf32 && !gpu_.deterministic &&
        net.tokens >= kDeltaChunkTokens * net.sequences) {
      std::byte* chunks = emitter_.reserve_array(Workspace::partials, delta_chunks_bytes(net));
      for (Launch& launch : delta_net_by_chunks(gpu_, net, chunks)) emitter_.emit(std::move(launch));
    } else {
      emitter_.emit(delta_net_by_tokens(gpu_, net));
    }
  }

  LinearArguments router_product(const step::Experts& step, const step::Experts::Router& router) {
    LinearArguments scores = resolve(step::Linear{
        .input = step.input, .norm = router.norm ? router.norm : step.norm, .projections = {router.logits}});
    scores.projections[0].output =
        emitter_.reserve_array<float>(Workspace::logits, scores.tokens * router.logits.weight.shape[1]);
    return scores;
  }

  // The experts that follow this step and a few like it, such as a shared expert's, if they need only a residual of
  // those.
  const step::Experts* independent_experts() const {
    constexpr size_t kMostBetween = 4;
    size_t end = index_;
    const auto is_small = [&](size_t i) {
      return (routes_[i] && routes_[i]->matvec) || std::holds_alternative<step::RowChain>(program_.steps[i]);
    };
    while (end + 1 < routes_.size() && end < index_ + kMostBetween && is_small(end)) ++end;
    const auto* experts = std::get_if<step::Experts>(&program_.steps[end]);
    if (end == index_ || experts == nullptr) return nullptr;
    const Operand* residual = experts->residual ? &*experts->residual : nullptr;
    for (size_t i = index_; i < end; ++i) {
      for (const Operand* output : step_outputs(program_.steps[i])) {
        const auto depends = [&](const Operand* input) { return input != residual && input->value == output->value; };
        if (std::ranges::any_of(step_inputs(program_.steps[end]), depends)) return nullptr;
      }
    }
    return launches_needed(program_.steps[end], {&experts->input, residual}) == 0 ? experts : nullptr;
  }

  // With their router ahead of this step, those experts can be fetched and multiplied while it runs.
  bool route_early() {
    const step::Experts* experts = routed_ == nullptr ? independent_experts() : nullptr;
    const auto* router = experts != nullptr ? std::get_if<step::Experts::Router>(&experts->routing) : nullptr;
    if (router == nullptr) return false;
    const LinearArguments scores = router_product(*experts, *router);
    if (!emitter_.fits_matvec(scores)) return false;
    emitter_.emit_matvec(scores);
    routed_ = experts;
    return true;
  }

  void lower(const step::Experts& step) {
    auto [gated, down] = resolve(step);
    const bool is_routed = std::exchange(routed_, nullptr) == &step;
    if (const auto* router = std::get_if<step::Experts::Router>(&step.routing)) {
      const LinearArguments scores = router_product(step, *router);
      const bool constant = reads_only_constants({&step.input, step.residual ? &*step.residual : nullptr});
      if (!is_routed && (!constant || !lower_small_router(emitter_, scores))) {
        lower_linear(route(scores), nullptr, constant);
      }
      down.slots.router = resolve(*router, scores.projections[0].output);
    }
    finish(lower_expert_layer(emitter_, gated, down, is_routed), &step.output);
  }

  void lower(const step::Linear& step) {
    lower_linear(routes_[index_].value(), step.outputs.size() == 1 ? step.outputs.data() : nullptr,
                 reads_only_constants({&step.input, step.residual ? &*step.residual : nullptr}));
  }

  // `output` is given where the next step may take it packed.
  void lower_linear(const Route& own, const Operand* output, bool has_constant_vectors) {
    const LinearArguments& linear = own.linear;
    if (own.matvec) {
      const bool before_attention =
          index_ + 1 < routes_.size() && std::holds_alternative<step::SelfAttention>(program_.steps[index_ + 1]);
      emitter_.emit_matvec(linear, {}, before_attention).overlap.waits_first = !has_constant_vectors;
      return;
    }
    Handoff input = std::exchange(handoff_, {});
    if (input.rows.data == nullptr) {
      input = {reserve_packed(own), true};
      emitter_.emit(pack_rows(gpu_, linear, {linear.norm, input.rows}));
    }
    GemmArguments arguments{.linear = linear, .input = input.rows, .splits = own.plan.splits};
    if (arguments.splits > 1) {
      arguments.partials = emitter_.reserve_array<float>(
          Workspace::partials, size_t{1} * arguments.splits * linear.tokens * linear.rows_before(linear.count));
    } else if (linear.can_pack_output() && input.has_squares) {
      const Route* next = sole_packing_consumer(output, linear.tokens);
      if (next != nullptr && next->plan.tile_tokens == own.plan.tile_tokens) {
        handoff_.rows = arguments.packed_output = reserve_packed(*next);
      }
    }
    emitter_.emit_gemm(arguments);
    if (arguments.splits > 1) finish(Unfinished{linear, {arguments.partials, arguments.splits}}, output);
  }

  void finish(const std::optional<Unfinished>& rest, const Operand* output) {
    if (!rest) return;
    PackTarget target;
    if (const Route* next = packing_consumer(output, rest->linear.tokens)) {
      target = {next->linear.norm, reserve_packed(*next)};
      handoff_ = {target.rows, true};
    }
    emitter_.emit(finish_rows(gpu_, rest->linear, rest->partials, target));
  }

  void lower(const step::SelfAttention& step) {
    const auto* latent = step.latent ? &*step.latent : nullptr;
    lower_attention(
        resolve(step), step.output,
        {&step.q, &step.k, latent != nullptr ? &latent->k : &step.v, latent != nullptr ? &latent->q : nullptr});
  }

  void lower_attention(AttentionArguments attention, const Operand& output,
                       std::initializer_list<const Operand*> heads) {
    if (const Route* next = attention.can_pack_heads() ? sole_packing_consumer(&output, attention.tokens) : nullptr) {
      // An average of F16 values needs no scale.
      attention.packed_output = reserve_packed(*next);
      attention.packed_output.tokens = nullptr;
      handoff_.rows = attention.packed_output;
    }
    attention.may_split = program_.phase == Phase::decode;
    const bool by_token = suits_decode_kernel(attention.op, attention.tokens) &&
                          (program_.phase == Phase::decode || !fits_prefill(gpu_, attention));
    const bool prepares = !by_token || (attention.appends() && attention.tokens != attention.sequence_count);
    if (prepares) {
      std::byte* queries = emitter_.reserve_array(Workspace::partials, prefill_workspace_bytes(attention));
      emitter_.emit(prepare_heads(gpu_, attention, queries));
      if (!by_token) return void(emitter_.emit(prefill_attention(gpu_, attention, queries)));
    }
    std::byte* mailboxes = emitter_.reserve_array(Workspace::zeros, decode_mailbox_bytes(gpu_, attention));
    const int needed = prepares ? emitter_.count() : launches_needed(program_.steps[index_], heads);
    Launch& launch = emitter_.emit(decode_attention(gpu_, attention, mailboxes));
    launch.overlap.waits_first = needed > 0;
    // Only an F16 cache is read past the L1 cache, which might hold older rows.
    if (!attention.encodes()) launch.traffic.lag = emitter_.count() - needed;
  }

  const Gpu& gpu_;
  const Program& program_;
  Emitter emitter_;
  std::vector<std::optional<Route>> routes_;  // of each step
  std::unordered_map<int, int> readers_;      // of each value
  std::unordered_map<int, int> written_;      // for values so far, the launches up to their last writer's
  const step::Experts* routed_ = nullptr;     // a coming step whose router has been launched
  size_t index_ = 0;
  Handoff handoff_;
};

}  // namespace

LoweredProgram lower(const Gpu& gpu, const Program& program, Workspace& workspace) {
  const Workspace before = workspace;
  LoweredProgram lowered = Lowering(gpu, program, workspace).run();
  // Steps that came before a part grew would keep its smaller forms alive.
  return workspace.parts == before.parts ? std::move(lowered) : Lowering(gpu, program, workspace).run();
}

}  // namespace wayra::cuda
