#include "plan/dataflow.h"

#include <algorithm>

namespace wayra {
namespace {

// For each node, whether it is the first to attend to keys that the graph has appended. Such a node stays even if only
// its caches are wanted, since the fused step may round them in its own way.
std::vector<bool> find_appending_attention(const Graph& graph) {
  std::vector<bool> appended(graph.values().size());
  std::vector<bool> found;
  for (const Node& node : graph.nodes()) {
    if (std::holds_alternative<op::CacheAppend>(node.op)) appended[node.output.value] = true;
    found.push_back(std::holds_alternative<op::Attention>(node.op) && appended[node.inputs[1].value]);
    if (found.back()) appended[node.inputs[1].value] = false;
  }
  return found;
}

}  // namespace

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.value != b.value || a.offset != b.offset || a.type != b.type || a.shape != b.shape) return false;
  for (int axis = 0; axis < kMaxDims; ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Dataflow::Dataflow(const Graph& graph) : graph_(graph), uses_(graph.values().size()), fused_at_(graph.nodes().size()) {
  const std::vector<bool> follows_append = find_appending_attention(graph);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    Uses& written = uses_[node->output.value];
    const bool kept =
        graph.values()[node->output.value].buffer != nullptr || is_recurrent(node->op) || follows_append[index(&*node)];
    if (!kept && written.readers == 0) continue;
    live_.push_back(&*node);
    if (written.writers++ == 0) written.last_writer = &*node;
    if (is_recurrent(node->op)) {
      Uses& states = uses_[node->inputs.back().value];
      if (states.writers++ == 0) states.last_writer = &*node;
    }
    for (const Tensor& input : node->inputs) ++uses_[input.value].readers;
  }

  // Each value's readers fill its part of the list from the back, which leaves them in the graph's order.
  size_t total = 0;
  for (Uses& uses : uses_) uses.first_reader = total += uses.readers;
  readers_.resize(total);
  for (const Node* node : live_) {
    for (const Tensor& input : node->inputs) readers_[--uses_[input.value].first_reader] = node;
  }
  std::ranges::reverse(live_);
}

Operand Dataflow::operand(const Tensor& x) const {
  const Graph::Value& value = graph_.values()[x.value];
  const size_t view_offset = x.offset == 0 ? 0 : byte_size(x.type, x.offset);
  return {x, value.buffer, value.offset + view_offset, x.value, value.buffer == nullptr};
}

std::span<const Node* const> Dataflow::readers(const Tensor& x) const {
  return std::span(readers_).subspan(uses_[x.value].first_reader, uses_[x.value].readers);
}

const Node* Dataflow::last_writer(const Tensor& x) const {
  const Node* writer = uses_[x.value].last_writer;
  return writer != nullptr && fused_at(writer) == nullptr && same_view(writer->output, x) ? writer : nullptr;
}

const Node* Dataflow::hideable_writer(const Tensor& x, size_t reader_count) const {
  const Uses& uses = uses_[x.value];
  const bool hideable = graph_.values()[x.value].buffer == nullptr && uses.writers == 1 && uses.readers == reader_count;
  return hideable ? last_writer(x) : nullptr;
}

std::vector<const Node*> Dataflow::hideable_writers(const Tensor& x) const {
  const Uses& uses = uses_[x.value];
  if (graph_.values()[x.value].buffer != nullptr || uses.readers != 1) return {};
  std::vector<const Node*> writers(uses.writers);
  auto next = std::ranges::upper_bound(live_, uses.last_writer);
  for (int missing = uses.writers; missing > 0 && next != live_.begin();) {
    if (const Node* node = *--next; node->output.value == x.value) writers[--missing] = node;
  }
  const auto is_free = [&](const Node* node) { return node != nullptr && fused_at(node) == nullptr; };
  return std::ranges::all_of(writers, is_free) ? writers : std::vector<const Node*>{};
}

const Node* Dataflow::reshaped_writer(const Tensor& x) const {
  const Node* writer = uses_[x.value].last_writer;
  if (writer == nullptr) return nullptr;
  const Tensor& written = writer->output;
  const bool same_elements = x.is_dense() && written.is_dense() && x.offset == written.offset &&
                             x.shape.elements() == written.shape.elements();
  return same_elements ? hideable_writer(written) : nullptr;
}

const Node* Dataflow::sole_reader(const Tensor& x) const {
  if (hideable_writer(x) == nullptr) return nullptr;
  const Node* reader = readers(x)[0];
  const bool reads_whole =
      std::ranges::any_of(reader->inputs, [&](const Tensor& input) { return same_view(input, x); });
  return reads_whole && fused_at(reader) == nullptr ? reader : nullptr;
}

bool Dataflow::writes(const Node& node, const Tensor& x) const {
  return overlap(node.output, x) || (is_recurrent(node.op) && overlap(node.inputs.back(), x));
}

bool Dataflow::reads_output_of(const Node& reader, const Node& writer) const {
  return std::ranges::any_of(reader.inputs, [&](const Tensor& input) { return writes(writer, input); });
}

bool Dataflow::conflict(const Node& a, const Node& b) const {
  return overlap(a.output, b.output) || reads_output_of(a, b) || reads_output_of(b, a);
}

bool Dataflow::can_fuse(std::span<const Node* const> members) const {
  const auto [first, last] = std::ranges::minmax(members);
  const auto is_hidden = [&](const Tensor& x) {
    const auto is_inside = [&](const Node* reader) { return std::ranges::find(members, reader) != members.end(); };
    return graph_.values()[x.value].buffer == nullptr && std::ranges::all_of(readers(x), is_inside);
  };
  for (auto next = std::ranges::lower_bound(live_, first); next != live_.end() && *next <= last; ++next) {
    const Node* node = *next;
    const bool is_member = std::ranges::find(members, node) != members.end();
    if (const Node* place = fused_at(node); place != nullptr && place > last) continue;
    for (const Node* member : members) {
      if (member >= node) continue;
      // A fused step reads and writes in any order, and its earlier members move past the nodes between them.
      const bool clash = is_member ? (overlap(member->output, node->output) && !is_hidden(node->output)) ||
                                         reads_output_of(*member, *node)
                                   : conflict(*member, *node);
      if (clash) return false;
    }
  }
  return true;
}

void Dataflow::fuse(std::span<const Node* const> members) {
  const Node* last = std::ranges::max(members);
  for (const Node* member : members) fused_at_[index(member)] = last;
}

}  // namespace wayra
