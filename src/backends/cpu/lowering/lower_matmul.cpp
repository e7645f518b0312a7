#include <algorithm>

#include "backends/cpu/kernels/gemm/few_rows.h"
#include "backends/cpu/lowering/dense_step.h"
#include "backends/cpu/lowering/lower_products.h"
#include "base/message.h"

namespace demitasse::cpu {
namespace {

using kernels::Matmul;

/// A program with more frozen weights than this keeps no packed copy of its matrices.
constexpr int64_t kMaxPackedElements = 64'000'000;

/// Nothing unless the rows or the columns are contiguous.
std::optional<kernels::MatrixBatch> matrices_of(const View& view) {
  const size_t last = view.shape.size() - 1;
  int64_t row = view.strides[last - 1];
  int64_t column = view.strides[last];
  if (view.shape[last] == 1 && (row != 1 || view.shape[last - 1] == 1)) column = 1;
  if (view.shape[last - 1] == 1 && column != 1) row = 1;
  if (row != 1 && column != 1) return std::nullopt;
  return kernels::MatrixBatch{
      {view.dtype, row, column}, {view.strides.begin(), view.strides.end() - 2}, view.offset};
}

/// Weights may be read before their rounding. An activation is not, because it is twice as large.
View operand_view(Lowering& lowering, ir::ValueId operand, bool may_be_weights) {
  View view = may_be_weights ? lowering.view_before_rounding(operand) : lowering.view(operand);
  if (matrices_of(view)) return view;
  return View::dense(lowering.dense(operand), lowering.type(operand));
}

View transposed(View matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

/// Turns a batch of products with one right operand into one tall product, if strides allow.
void merge_batch(View& a, View& b) {
  const size_t rank = a.shape.size();
  for (size_t axis = 0; axis + 2 < rank; ++axis) {
    if (b.shape[axis] > 1 && b.strides[axis] != 0) return;
  }
  const auto tall = a.reshaped({element_count(a.shape) / a.shape.back(), a.shape.back()});
  if (rank == 2 || !tall || !matrices_of(*tall)) return;
  a = *tall;
  b.shape.erase(b.shape.begin(), b.shape.end() - 2);
  b.strides.erase(b.strides.begin(), b.strides.end() - 2);
}

/// The axis of a product that slabs divide.
enum class SlabAxis : uint8_t { kNone, kBatch, kRows, kDepth };

/// Picks the one of the node's axes that the operands' strides allow, and divides the step.
SlabAxis plan_slabs(const Lowering& lowering, const ir::Node& node, const View& a, const View& b,
                    const Matmul& matmul, bool b_is_packed, Step& step) {
  const ir::WorkAxes axes = lowering.axes(node);
  if (!matmul.batch.empty()) {
    const auto can_split = [&](const View& view) {
      return view.strides[0] == 0 || lowering.splits_on_first_axis(view);
    };
    if (!can_split(a) || !can_split(b)) return SlabAxis::kNone;
    divide_along(step, axes.front(), matmul.batch[0]);
    if (a.strides[0] == 0) step.inputs[0].role = Role::kShared;
    if (b.strides[0] == 0) step.inputs[1].role = Role::kShared;
    return SlabAxis::kBatch;
  }
  if (b_is_packed && lowering.splits_on_first_axis(a)) {
    divide_along(step, axes[axes.size() - 3], matmul.rows);
    return SlabAxis::kRows;
  }
  if (!b_is_packed && is_float(matmul.result) && matmul.result == compute_type(matmul.result) &&
      lowering.splits_on_first_axis(transposed(a)) && lowering.splits_on_first_axis(b)) {
    divide_along(step, axes.back(), matmul.depth);
    return SlabAxis::kDepth;
  }
  return SlabAxis::kNone;
}

void lower_matmul(Lowering& lowering, const ir::Node& node) {
  if (lower_empty_product(lowering, node)) return;
  View a = operand_view(lowering, node.operands[0], false);
  // A transposed left operand marks a weight gradient, whose operands are both activations.
  const bool may_have_weights = matrices_of(a)->layout.column == 1;
  View b = operand_view(lowering, node.operands[1], may_have_weights && a.shape.size() == 2);
  // A few rows wait for memory, so they are better off with a rounded copy that is kept.
  if (a.shape.size() == 2 && a.shape[0] <= 2 * kernels::kStreamRows &&
      lowering.is_steady(b.buffer)) {
    b = operand_view(lowering, node.operands[1], false);
  }
  merge_batch(a, b);

  const size_t rank = a.shape.size();
  const Matmul matmul = {.dtype = lowering.type(node.operands[0]).dtype,
                         .result = lowering.type(node.result()).dtype,
                         .batch = {a.shape.begin(), a.shape.end() - 2},
                         .rows = a.shape[rank - 2],
                         .columns = b.shape[rank - 1],
                         .depth = a.shape[rank - 1],
                         .a = *matrices_of(a),
                         .b = *matrices_of(b)};
  Step step = {.name = product_name("matmul", lowering, node),
               .inputs = {{a.buffer}, {b.buffer}},
               .outputs = {{lowering.result(node.result())}},
               .flops = 2.0 * static_cast<double>(element_count(a.shape)) * matmul.columns};

  const bool may_pack = may_have_weights && !(lowering.is_steady(b.buffer) &&
                                              lowering.steady_elements() > kMaxPackedElements);
  const kernels::MatmulMethod method =
      choose_matmul_method(lowering.target(), matmul,
                           may_pack ? weights_in(lowering, b.buffer) : kernels::Weights::kNone);
  if (method.pack) {
    step.inputs[1].buffer = add_packing(lowering, b.buffer, lowering.type(node.operands[1]),
                                        method.packed_bytes, method.pack);
  }
  step.max_slabs = method.max_slabs;
  const SlabAxis axis = kernels::has_few_rows(matmul) ? SlabAxis::kNone
                                                      : plan_slabs(lowering, node, a, b, matmul,
                                                                   method.pack != nullptr, step);
  step.build = [matmul, axis, build = method.build](const kernels::Target& target, Share share) {
    Matmul slab = matmul;
    if (axis == SlabAxis::kBatch) slab.batch[0] = share.of(slab.batch[0]);
    if (axis == SlabAxis::kRows) slab.rows = share.of(slab.rows);
    if (axis == SlabAxis::kDepth) slab.depth = share.of(slab.depth);
    return build(target, slab);
  };
  lowering.add(std::move(step));
}

void lower_coded_matmul(Lowering& lowering, const ir::Node& node) {
  const View a = operand_view(lowering, node.operands[0], false);
  const TensorType codes = lowering.type(node.operands[1]);
  const Shape tables = lowering.type(node.operands[2]).shape;
  const bool nibbles = node.attributes.flag("nibbles"), turned = node.attributes.flag("turned");
  const bool groups_lines = node.attributes.flag("groups_lines");
  const int64_t line = codes.shape[1] * (nibbles ? 2 : 1);
  const int64_t columns = lowering.type(node.result()).shape[1];
  const kernels::Coding coding = {nibbles, groups_lines, tables[groups_lines ? 0 : 1],
                                  turned ? a.shape[1] : columns};
  const Matmul matmul = {.dtype = a.dtype,
                         .result = lowering.type(node.result()).dtype,
                         .rows = a.shape[0],
                         .columns = columns,
                         .depth = a.shape[1],
                         .a = *matrices_of(a),
                         .b = {{codes.dtype, turned ? 1 : line, turned ? line : 1, coding}}};
  Step step = {.name = concat("coded_matmul ", lowering.type(node.operands[0]), " ", codes),
               .inputs = {{a.buffer}},
               .outputs = {{lowering.result(node.result())}},
               .flops = 2.0 * static_cast<double>(element_count(a.shape)) * matmul.columns};
  for (size_t i = 1; i < node.operands.size(); ++i) {
    step.inputs.push_back({lowering.dense(node.operands[i])});
  }
  step.build = [matmul](const kernels::Target& target, Share) {
    return choose_matmul_method(target, matmul, kernels::Weights::kNone).build(target, matmul);
  };
  lowering.add(std::move(step));
}

const LoweringRule kMatmulRule("matmul", lower_matmul);
const LoweringRule kByteMatmulRule("byte_matmul", lower_matmul);
const LoweringRule kCodedMatmulRule("coded_matmul", lower_coded_matmul);

}  // namespace
}  // namespace demitasse::cpu
