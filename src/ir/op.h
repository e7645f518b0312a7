// The op table: all that the engine knows about an op, apart from its kernels.
#pragma once

#include <string_view>
#include <vector>

#include "demitasse/tensor.h"
#include "ir/attributes.h"

namespace demitasse::ir {

struct Op;
struct StoredForm;
struct WorkAxis;
using Types = std::vector<TensorType>;
using WorkAxes = std::vector<WorkAxis>;

enum class OpKind : uint8_t {
  /// Parameters, constants, markers for differentiation, and control flow.
  kStructural,
  /// Operands broadcast as in NumPy, and each result element depends on one element of each.
  kElementwise,
  /// Combines elements along the attribute "axes", which stay in the result with extent one.
  kReduction,
  /// Rearranges elements without computing any.
  kView,
  /// Anything else: it has a kernel of its own, or a decomposition.
  kOther,
};

/// What a gradient rule is given.
struct Backward {
  const Attributes& attributes;
  /// For an elementwise op, float inputs and cotangents arrive widened to their compute type.
  Tensors inputs;
  Tensors outputs;
  /// One for each output; zeros for an unused float output, undefined for any other unused one.
  Tensors cotangents;
  /// Whether the gradient of each input is wanted.
  std::vector<bool> needs;
  /// For an op with regions: the gradients of a region's arguments, zeros for those not reached
  /// and undefined for those not needed, given the cotangents of its outputs.
  Tensors (*pull_back)(const Graph& region, const Tensors& arguments, const Tensors& cotangents,
                       const std::vector<bool>& needs) = nullptr;

  const Tensor& cotangent() const { return cotangents.front(); }
};

/// Checks the operands, with errors in the name of `op`, and gives the types of the results.
using ShapeRule = Types (*)(const Op& op, const Types& operands, const Attributes& attributes);
/// Gives one gradient per input, undefined for zero; trailing ones may be left out. Each may have
/// any float type and any shape that the input broadcasts to: the caller sums and rounds it.
using GradientRule = Tensors (*)(const Backward& backward);
/// Computes the op from other ops.
using Decomposition = Tensors (*)(const Tensors& operands, const Attributes& attributes);
/// See axes.h. `result` is the shape of the first one.
using AxisRule = WorkAxes (*)(const Types& operands, const Shape& result,
                              const Attributes& attributes);
/// Whether a backend takes this application of an op as it is. If not, it gets the decomposition.
using Supports = bool (*)(const Op& op, const Types& operands, const Attributes& attributes);

/// The rule of an op whose results are not floats, or are constant between jumps.
Tensors no_gradient(const Backward& backward);

/// What one element of an elementwise op costs, roughly, in additions.
enum class Cost : uint8_t { kLow = 1, kUsual = 6, kHigh = 40 };

/// What an op may say about itself. The defaults suit plain arithmetic that cannot be divided.
struct Traits {
  /// Set for a composite. A backend uses it for the nodes that it does not support.
  Decomposition decompose = nullptr;
  /// How its work can be divided among slabs and ranks. An elementwise op needs no rule.
  AxisRule axes = nullptr;
  /// Without one, an exported model holds the decomposition.
  const StoredForm* stored = nullptr;
  Cost cost = Cost::kUsual;
  /// Each element of the result is one of the operands', but for its sign: a subnormal stays one.
  bool selects = false;
  /// It tells a subnormal from zero.
  bool compares = false;
  /// The least change of an operand can change an elementwise result by much.
  bool jumps = false;
  /// It checks its data, and may throw.
  bool may_fail = false;
};

/// Defining an `Op` at namespace scope enters it in the table.
struct Op : Traits {
  Op(std::string_view name, OpKind kind, ShapeRule infer, GradientRule gradient,
     const Traits& traits = {});
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  std::string_view name;
  OpKind kind;
  ShapeRule infer;
  GradientRule gradient;
};

const std::vector<const Op*>& op_table();
/// Null if there is none of that name.
const Op* find_op(std::string_view name);

/// Runs `op` at once, or records it in the current trace. Weak operands count as their own type.
Tensors apply_multiple(const Op& op, const Tensors& operands, const Attributes& attributes = {});
/// The same, for an op with one result.
Tensor apply(const Op& op, const Tensors& operands, const Attributes& attributes = {});

}  // namespace demitasse::ir
