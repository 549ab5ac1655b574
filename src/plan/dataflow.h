#pragma once

#include <span>
#include <vector>

#include "device/program.h"
#include "wayra/graph.h"

namespace wayra {

using Node = Graph::Node;

bool same_view(const Tensor& a, const Tensor& b);

// Who writes and reads each value of a graph, among the nodes that matter, and which of them became one step.
class Dataflow {
 public:
  explicit Dataflow(const Graph& graph);

  // The nodes that lead to a write outside the graph, to a recurrent op or to attention that follows an append, in
  // order.
  const std::vector<const Node*>& live() const { return live_; }

  Operand operand(const Tensor& x) const;

  // Nodes, once for each input that views the value of `x`.
  std::span<const Node* const> readers(const Tensor& x) const;

  // The last node to write the value of `x`, if it is not yet in a step and wrote exactly `x`.
  const Node* last_writer(const Tensor& x) const;

  // A fused step may hide a temporary that is written once, whole. These two give the unfused node at either end of
  // such a value, or null.
  const Node* hideable_writer(const Tensor& x, size_t reader_count = 1) const;
  const Node* sole_reader(const Tensor& x) const;

  // The same for a temporary that is written in parts: all of its writers, in order, or none.
  std::vector<const Node*> hideable_writers(const Tensor& x) const;

  // As hideable_writer, where `x` may have another shape than was written.
  const Node* reshaped_writer(const Tensor& x) const;

  // Whether `members` can run as one step, in the place of the last of them, with the same result.
  bool can_fuse(std::span<const Node* const> members) const;
  void fuse(std::span<const Node* const> members);

  // The node in whose place this one runs, if it is part of a fused step.
  const Node* fused_at(const Node* node) const { return fused_at_[index(node)]; }

  bool overlap(const Tensor& a, const Tensor& b) const { return graph_.overlap(a, b); }

 private:
  struct Uses {
    const Node* last_writer = nullptr;
    int writers = 0;
    size_t first_reader = 0;  // in `readers_`
    size_t readers = 0;
  };

  size_t index(const Node* node) const { return static_cast<size_t>(node - graph_.nodes().data()); }
  bool writes(const Node& node, const Tensor& x) const;
  bool reads_output_of(const Node& reader, const Node& writer) const;
  bool conflict(const Node& a, const Node& b) const;

  const Graph& graph_;
  std::vector<const Node*> live_;
  std::vector<Uses> uses_;  // by value
  std::vector<const Node*> readers_;
  std::vector<const Node*> fused_at_;  // by node
};

}  // namespace wayra
