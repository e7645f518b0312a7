// Recording ops, and the use of variables, as a graph.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "demitasse/variable.h"
#include "ir/graph.h"

namespace demitasse::ir {

/// Runs one op on tensors that have values.
using Evaluator = Tensors (*)(const Op& op, const Tensors& operands, const Attributes& attributes,
                              const Types& result_types);

/// Evaluation needs a backend, so a higher layer assigns this during static initialization.
inline constinit Evaluator evaluate = nullptr;

class Trace {
 public:
  enum class Mode : uint8_t {
    /// A whole program: each variable that is read becomes a parameter.
    kProgram,
    /// A part of the current trace: each tensor from there that is used becomes a parameter.
    kRegion,
    /// Ops run at once, and those that depend on a watched tensor are recorded too.
    kRecording,
  };

  /// May give the results of an op in other terms, which are then recorded in its place.
  using Rewriter = std::function<std::optional<Tensors>(const Call& call, const Types& results)>;

  /// While one lives, this thread's ops go to the trace; with null, they run at once.
  class Scope {
   public:
    explicit Scope(Trace* trace) : outer_(make_current(trace)) {}
    ~Scope() { make_current(outer_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Trace* outer_;
  };

  explicit Trace(Mode mode, Rewriter rewriter = nullptr);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  static Trace* current();
  /// Returns the one that was current.
  static Trace* make_current(Trace* trace);

  /// The current trace or one that it is a region of, if that has this `id`. Otherwise null.
  static Trace* reachable(uint64_t id);

  uint64_t id() const { return id_; }
  Mode mode() const { return mode_; }
  const Graph& graph() const { return graph_; }
  bool owns(const Tensor& tensor) const { return TensorState::of(tensor).trace == id_; }
  const Tensor& tensor_of(ValueId value) const { return tensors_[value]; }
  Tensors tensors_of(const std::vector<ValueId>& values) const;

  Tensor add_parameter(const TensorType& type);
  Tensors add_parameters(const Types& types);
  Tensors apply(const Op& op, const Tensors& operands, const Attributes& attributes,
                const Types& result_types);

  /// Later ops neither merge with the nodes so far nor look through them.
  void seal() { sealed_ = graph_.nodes().size(); }
  bool is_sealed(ValueId value) const { return graph_.producer_index(value) < sealed_; }

  /// While a tape is open, any float result may become one of its sources. So equal applications
  /// stay separate nodes, until the graph is simplified.
  void open_tape();
  void close_tape() { --open_tape_count_; }
  bool has_open_tape() const { return open_tape_count_ > 0; }
  bool has_had_tape() const { return has_had_tape_; }

  /// Maps the cotangents of a node's results to the gradients of its operands. It replaces the op's
  /// rule in a node of a recording whose attribute "callback" is the returned index.
  using GradientCallback = std::function<Tensors(const Tensors&)>;
  int64_t add_callback(GradientCallback callback);
  const GradientCallback& get_callback(int64_t index) const { return callbacks_[index]; }

  Tensor read(const Variable& variable);
  void assign(const Variable& variable, const Tensor& value);
  /// Makes reads give `value` from now on, without counting as an assignment.
  void bind(const Variable& variable, const Tensor& value);
  /// The variables that became parameters, in that order.
  const std::vector<Variable>& variables_read() const { return variables_read_; }
  const std::vector<Variable>& variables_written() const { return variables_written_; }

  /// The nodes that are recorded from now on belong to it. Returns the one that they belonged to.
  std::shared_ptr<const Checkpoint> enter(std::shared_ptr<const Checkpoint> checkpoint);
  const std::shared_ptr<const Checkpoint>& checkpoint() const { return checkpoint_; }
  /// In a recording, lets go of the values that the nodes from `first` on have computed. Those that
  /// a later node reads are taken back then.
  void forget_values(size_t first);
  void note_backward_pass();

  void set_outputs(const Tensors& outputs);
  /// The outer tensors that a region uses.
  const Tensors& captures() const { return captures_; }
  /// Ends the trace. `captured`, which must cover `captures()`, are the last parameters.
  Graph finish(const Tensors& captured = {});

 private:
  struct Binding {
    /// Keeps the address that the binding is found by from being reused.
    Variable variable;
    Tensor value;
    bool written = false;
  };

  ValueId value_of(const Tensor& tensor);
  ValueId constant(const Tensor& tensor);
  ValueId capture(const Tensor& tensor);
  const Node& record(Node node, const Types& result_types, const Tensors& values = {});
  bool runs_at_once(const Op& op, const Tensors& operands, const Types& result_types) const;
  bool follows_sizes(const Tensors& operands, const Types& result_types) const;
  Binding& binding_of(const Variable& variable);

  Mode mode_;
  uint64_t id_;
  Trace* outer_;
  Rewriter rewriter_;
  Graph graph_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  std::deque<Tensor> tensors_;
  /// Equal applications, constants and captures share one node.
  std::unordered_map<std::string, const Node*> known_;
  size_t sealed_ = 0;
  int open_tape_count_ = 0;
  bool has_had_tape_ = false;
  std::deque<GradientCallback> callbacks_;
  Tensors captures_;
  std::unordered_map<const VariableState*, Binding> bindings_;
  std::vector<Variable> variables_read_;
  std::vector<Variable> variables_written_;
};

/// While one lives, the sizes in this thread's traces stand in for others. So what is made from a
/// shape, such as positions, is recorded even where it is small enough to become a constant.
class StandInScope {
 public:
  StandInScope();
  ~StandInScope();
  StandInScope(const StandInScope&) = delete;
  StandInScope& operator=(const StandInScope&) = delete;

 private:
  bool outer_;
};

/// Whether a tape is open in the current trace.
bool is_tape_open();

/// Whether the backward pass may compute the node again. A check is made only once.
bool can_repeat(const Node& node);

/// Gives a node's results. One that no live node uses may be undefined.
using Applier = std::function<Tensors(const Node& node, const Tensors& operands)>;

/// Applies the live nodes of `graph` to `arguments`, eagerly or in the current trace.
Tensors replay(const Graph& graph, const Tensors& arguments, const Applier& applier = nullptr);

/// The graph of `function`, which uses no variable and no traced tensor but its arguments.
Graph graph_of(const std::function<Tensors(const Tensors&)>& function, const Types& parameters,
               Trace::Rewriter rewriter = nullptr);

}  // namespace demitasse::ir
