#include <algorithm>

#include "plan/matching.h"

namespace wayra::matching {
namespace {

constexpr size_t kSinks = 7;  // among Attention's inputs

bool has_dense_rows(const Tensor& x) { return x.type == Type::F32 && x.strides[0] == 1; }

// Walks back from the attention, and fills in the step as it goes.
class AttentionMatcher {
 public:
  AttentionMatcher(const Dataflow& flow, const Node& node) : flow_(flow), node_(node), members_{&node} {}

  std::optional<Match> match(bool extras) {
    const std::vector<Tensor>& in = node_.inputs;
    const bool dense = has_dense_heads(in[0]) && in[1].is_dense() && node_.output.is_dense() &&
                       std::all_of(in.begin() + 3, in.end(), [](const Tensor& x) { return x.is_dense(); });
    if (!dense) return std::nullopt;
    const Node* key_append = append_to(in[1]);
    const bool taken = in[2].value == in[1].value && !in[2].is_dense() ? extras && take_latent_heads(key_append)
                       : key_append == nullptr                         ? extras && take_queries()
                                                                       : take_heads(*key_append, extras);
    if (!taken) return std::nullopt;

    step_.op = std::get<op::Attention>(node_.op);
    step_.key_cache = flow_.operand(in[1]);
    step_.value_cache = flow_.operand(in[2]);
    step_.sequences = {flow_.operand(in[3]), flow_.operand(in[4]), flow_.operand(in[5]), flow_.operand(in[6])};
    step_.output = flow_.operand(node_.output);
    if (in.size() > kSinks) step_.sinks = flow_.operand(in[kSinks]);
    return Match{step_, std::move(members_)};
  }

 private:
  const Node* append_to(const Tensor& cache) const {
    const Node* append = flow_.last_writer(cache);
    const bool fits = op_of<op::CacheAppend>(append) != nullptr && append < &node_ &&
                      has_dense_heads(append->inputs[0]) && append->inputs[0].shape[2] == node_.inputs[0].shape[2] &&
                      append->inputs[1].is_dense();
    return fits ? append : nullptr;
  }

  // Whether these nodes all turn by the tokens' positions, in the same way.
  bool take_rope(const Members& ropes, bool (*fits)(const Tensor&)) {
    const auto* first = op_of<op::Rope>(ropes[0]);
    const auto is_alike = [&](const Node* rope) {
      const auto* own = op_of<op::Rope>(rope);
      return own != nullptr && own->pairing == first->pairing && own->magnitude == first->magnitude &&
             rope->inputs.size() == 3 && fits(rope->inputs[0]) && same_view(rope->inputs[1], node_.inputs[3]) &&
             rope->inputs[2].is_dense() && same_view(rope->inputs[2], ropes[0]->inputs[2]);
    };
    if (!std::ranges::all_of(ropes, is_alike)) return false;
    members_.insert(members_.end(), ropes.begin(), ropes.end());
    step_.rope = {*first, flow_.operand(ropes[0]->inputs[2])};
    return true;
  }

  bool take_heads(const Node& key_append, bool extras) {
    const Node* value_append = append_to(node_.inputs[2]);
    if (value_append == nullptr || value_append == &key_append || !node_.inputs[2].is_dense() ||
        !same_view(key_append.inputs[1], value_append->inputs[1])) {
      return false;
    }
    members_.insert(members_.end(), {&key_append, value_append});
    Tensor q = node_.inputs[0];
    Tensor k = key_append.inputs[0];
    Tensor v = value_append->inputs[0];
    if (const Members ropes{flow_.hideable_writer(q), flow_.hideable_writer(k)}; take_rope(ropes, has_dense_heads)) {
      q = ropes[0]->inputs[0], k = ropes[1]->inputs[0];
    }
    step_.q_norm = absorb_norm(flow_, q, 1, has_dense_heads, members_);
    step_.k_norm = absorb_norm(flow_, k, 1, has_dense_heads, members_);
    if (const Node* norm = flow_.hideable_writer(v);
        extras && op_of<op::Norm>(norm) != nullptr && has_dense_heads(norm->inputs[0])) {
      members_.push_back(norm);
      step_.v_norm = std::get<op::Norm>(norm->op);
      v = norm->inputs[0];
    }
    step_.q = flow_.operand(q), step_.k = flow_.operand(k), step_.v = flow_.operand(v);
    step_.slots = flow_.operand(key_append.inputs[1]);
    return true;
  }

  // Of a layer that borrows another's caches.
  bool take_queries() {
    Tensor q = node_.inputs[0];
    if (const Node* rope = flow_.hideable_writer(q); take_rope({rope}, has_dense_heads)) q = rope->inputs[0];
    step_.q_norm = absorb_norm(flow_, q, 1, has_dense_heads, members_);
    step_.q = flow_.operand(q);
    step_.appends = false;
    return members_.size() > 1;
  }

  // The copy that writes the start of each head of `x`, and the node that writes the rest. Nothing if there are none.
  Members writers_of_parts(const Tensor& x) const {
    const Members writers = flow_.hideable_writers(x);
    const int64_t size = node_.inputs[2].shape[0];
    const bool fits = writers.size() == 2 && size < x.shape[0] && op_of<op::Copy>(writers[0]) != nullptr &&
                      same_view(writers[0]->output, slice(x, 0, 0, size)) &&
                      same_view(writers[1]->output, slice(x, 0, size, x.shape[0] - size)) &&
                      has_dense_heads(writers[0]->inputs[0]) && writers[0]->inputs[0].shape == writers[0]->output.shape;
    return fits ? writers : Members{};
  }

  bool take_latent_heads(const Node* append) {
    const Tensor& values = node_.inputs[2];
    if (append == nullptr || !same_view(values, slice(node_.inputs[1], 0, 0, values.shape[0]))) return false;
    const Members q = writers_of_parts(node_.inputs[0]);
    const Members k = writers_of_parts(append->inputs[0]);
    if (q.empty() || k.empty() || !take_rope({q[1], k[1]}, has_dense_rows)) return false;
    members_.insert(members_.end(), {append, q[0], k[0]});
    Tensor latent = k[0]->inputs[0];
    step_.k_norm = absorb_norm(flow_, latent, 1, has_dense_heads, members_);
    step_.q = flow_.operand(q[1]->inputs[0]), step_.k = flow_.operand(k[1]->inputs[0]);
    step_.latent = {flow_.operand(q[0]->inputs[0]), flow_.operand(latent)};
    step_.slots = flow_.operand(append->inputs[1]);
    return true;
  }

  const Dataflow& flow_;
  const Node& node_;
  Members members_;
  step::SelfAttention step_{};
};

}  // namespace

std::optional<Match> match_self_attention(const Dataflow& flow, const Node& node, bool extras) {
  if (op_of<op::Attention>(&node) == nullptr) return std::nullopt;
  return AttentionMatcher(flow, node).match(extras);
}

}  // namespace wayra::matching
