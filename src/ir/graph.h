// A function as a list of nodes, each after those that it reads.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/tensor_state.h"
#include "platform/buffer.h"

namespace demitasse::ir {

/// One use of a `RematScope`: the backward pass computes the values of its nodes again.
struct Checkpoint {
  std::shared_ptr<const Checkpoint> parent;
};

struct Node {
  const Op* op = nullptr;
  std::vector<ValueId> operands;
  Attributes attributes;
  std::vector<ValueId> results;
  /// For messages and profiles.
  std::string layer;
  /// The elements of a constant.
  std::shared_ptr<Buffer> data;
  /// The innermost one that it was recorded in.
  std::shared_ptr<const Checkpoint> checkpoint;
  /// The tag of a constant.
  LossScaleTag loss_scale;

  bool is(const Op& other) const { return op == &other; }
  ValueId result() const { return results.front(); }
  std::vector<const Graph*> regions() const;
};

/// A graph reads nothing but its parameters and constants, so a region captures nothing.
class Graph {
 public:
  /// Fills in the node's results. References to nodes stay valid.
  const Node& add(Node node, const Types& result_types);

  const std::deque<Node>& nodes() const { return nodes_; }
  size_t value_count() const { return values_.size(); }
  const TensorType& type(ValueId value) const { return values_[value].type; }
  Types types(const std::vector<ValueId>& values) const;
  size_t producer_index(ValueId value) const { return values_[value].producer; }
  const Node& producer(ValueId value) const { return nodes_[producer_index(value)]; }

  /// Whether each node contributes to an output.
  std::vector<bool> live_nodes() const;
  /// Whether each value is an output, or an operand of a live node.
  std::vector<bool> used_values() const;
  /// Whether `test` holds for a live node, here or in a region.
  bool any_node(bool (*test)(const Node&)) const;

  std::vector<ValueId> parameters;
  std::vector<ValueId> outputs;
  /// As traced: how many nodes precede the first backward pass. Zero if there is none.
  size_t forward_nodes = 0;

 private:
  struct Value {
    TensorType type;
    size_t producer;
  };

  std::deque<Node> nodes_;
  std::deque<Value> values_;
};

extern const Op kParameter;
extern const Op kConstant;
/// A copy that is never merged with its twins: it marks what a gradient is taken with respect to.
extern const Op kWatch;
extern const Op kStopGradient;

/// Whether the value is a constant with one element, which is zero.
bool is_zero(const Graph& graph, ValueId value);

/// One line per live node.
std::string to_string(const Graph& graph);
/// Throws unless each node follows its operands and has the types that its shape rule gives.
void verify(const Graph& graph);

}  // namespace demitasse::ir
