// Turning the nodes that are not fused into loops into steps.
#pragma once

#include <string_view>

#include "backends/cpu/lowering/lowered.h"
#include "backends/cpu/lowering/view.h"
#include "ir/axes.h"

namespace demitasse::cpu {

/// What a lowering rule can ask for.
class Lowering {
 public:
  virtual ~Lowering() = default;

  virtual const TensorType& type(ir::ValueId value) const = 0;
  virtual ir::WorkAxes axes(const ir::Node& node) const = 0;
  /// The target of the whole program. A slab's kernel has the same instruction set.
  virtual const kernels::Target& target() const = 0;

  /// An operand where it lies, with any strides.
  virtual View view(ir::ValueId operand) = 0;
  /// The same, but if the operand is a stored float32 tensor that was only cast to 16 bits and
  /// rearranged, that tensor. A kernel that packs its operand can round it on the way.
  virtual View view_before_rounding(ir::ValueId operand) = 0;
  /// A buffer that holds just the operand, row-major; it is copied there if need be.
  virtual BufferId dense(ir::ValueId operand) = 0;
  /// The row-major buffer that a result must be written to.
  virtual BufferId result(ir::ValueId value) = 0;
  /// A buffer for passing data between the steps of one rule, such as packed weights.
  virtual BufferId temporary(size_t bytes) = 0;
  /// A buffer like one of a region's that is no parameter.
  virtual BufferId adopt(BufferInfo info) = 0;

  /// Whether a step that reads this buffer alone runs once, not in every run.
  virtual bool is_steady(BufferId buffer) const = 0;
  /// How many elements the steady parameters have in all.
  virtual int64_t steady_elements() const = 0;
  /// Whether the view reaches its buffer's bytes in the order of its first axis, so that it can
  /// have the role `kSplit` in slabs along that axis.
  virtual bool splits_on_first_axis(const View& view) const = 0;

  /// Fills in the step's layer. Steps whose outputs nobody reads are dropped later.
  virtual void add(Step step) = 0;
};

/// A step over a node's dense operands and results, which is never divided into slabs.
Step whole_step(Lowering& lowering, const ir::Node& node);

/// Defining one at namespace scope gives the op of that name its own kernel on the CPU.
/// It is not called for a node whose results are all empty.
struct LoweringRule {
  using Function = void (*)(Lowering& lowering, const ir::Node& node);

  /// A node that `accepts` refuses is decomposed. Without it, the rule takes all.
  LoweringRule(std::string_view op_name, Function lower, ir::Supports accepts = nullptr);
  /// Null if the op has none.
  static const LoweringRule* find(const ir::Op& op);

  Function lower;
  ir::Supports accepts;
};

}  // namespace demitasse::cpu
