// Matrix products and convolutions, whose sums stay in float32.
#include <algorithm>

#include "backends/pjrt/lowering.h"
#include "base/settings.h"
#include "ops/support.h"

namespace demitasse::pjrt {
namespace {

/// Applies dot_general or convolution, with a result of `accumulated` where the device multiplies
/// 16 bits itself.
Values product(Lowering& b, std::string_view op, Values operands, const TensorType& result,
               DType accumulated, std::string attributes) {
  if (element_count(operands[0].shape()) == 0 || element_count(operands[1].shape()) == 0) {
    return {b.full(0, result)};
  }
  const DType dtype = operands[0].dtype();
  if (!ops::is_half(dtype) || !b.multiplies(dtype)) {
    accumulated = compute_type(dtype);
    for (Value& x : operands) x = b.convert(x, accumulated);
    // By default a GPU would cut float32 operands to 11 bits, and a TPU to 8.
    if (!b.is_for_gpu() || choice_setting("DEMITASSE_TF32", {"0", "1"}) != 1) {
      attributes +=
          ", precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";
    }
  }
  return {b.convert(b.apply(op, operands, {accumulated, result.shape}, attributes), result.dtype)};
}

const LoweringRule kMatmul("matmul", [](Lowering& b, const Site& site) {
  const TensorType& result = site.results[0];
  const int64_t rows = std::ssize(result.shape) - 2;
  const std::string batch = comma_list(all_axes(rows));
  return product(b, "dot_general", site.operands, result, compute_type(result.dtype),
                 concat("dot_dimension_numbers = #stablehlo.dot<",
                        rows == 0 ? ""
                                  : concat("lhs_batching_dimensions = [", batch,
                                           "], rhs_batching_dimensions = [", batch, "], "),
                        "lhs_contracting_dimensions = [", rows + 1,
                        "], rhs_contracting_dimensions = [", rows, "]>"));
});

const LoweringRule kSolveTriangular("solve_triangular", [](Lowering& b, const Site& site) {
  return b.apply_multiple(
      "triangular_solve", site.operands, site.results,
      concat("left_side = true, lower = ", site.attributes.flag("lower") ? "true" : "false",
             ", unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>"));
});

/// One of StableHLO's convolutions. Each of our three is one, with the roles of the axes changed.
struct Convolution {
  explicit Convolution(const ir::Attributes& attributes)
      : strides(attributes.integers("strides")),
        low(attributes.integers("pad_low")),
        high(attributes.integers("pad_high")),
        input_dilations(strides.size(), 1),
        window_dilations(attributes.integers("dilations")) {}

  /// Sets the padding after the data so that the result has its extents, which start at `first`.
  void pad_to_fit(const Shape& input, const Shape& window, const Shape& result, size_t first) {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      high[axis] = (result[first + axis] - 1) * strides[axis] +
                   (window[1 - first + axis] - 1) * window_dilations[axis] -
                   (input[1 + axis] - 1) * input_dilations[axis] - low[axis];
    }
  }

  /// In `roles`, a star stands for the spatial axes.
  Values apply(Lowering& b, const Values& operands, const TensorType& result,
               std::string_view roles) const {
    std::string numbers;
    for (const char letter : roles) {
      numbers += letter == '*' ? comma_list(all_axes(std::ssize(strides))) : std::string(1, letter);
    }
    // cuDNN and a TPU sum in float32 whatever the result's type. cuDNN has no 16-bit kernel with a
    // float32 result, and XLA would widen the operands to get one.
    return product(
        b, "convolution", operands, result, b.is_for_gpu() ? operands[0].dtype() : result.dtype,
        concat("dimension_numbers = #stablehlo.conv<", numbers,
               ">, window_strides = ", mlir_array(strides), ", padding = ", mlir_padding(low, high),
               ", lhs_dilation = ", mlir_array(input_dilations), ", rhs_dilation = ",
               mlir_array(window_dilations), ", feature_group_count = ", feature_groups,
               " : i64, batch_group_count = ", batch_groups, " : i64"));
  }

  Shape strides;
  Shape low;
  Shape high;
  Shape input_dilations;
  Shape window_dilations;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
};

const LoweringRule kConv("conv", [](Lowering& b, const Site& site) {
  Convolution conv(site.attributes);
  conv.feature_groups = site.attributes.integer("groups");
  return conv.apply(b, site.operands, site.results[0], "[b, *, f]x[*, i, o]->[b, *, f]");
});

const LoweringRule kConvInputGrad("conv_input_grad", [](Lowering& b, const Site& site) {
  Convolution conv(site.attributes);
  const int64_t axes = std::ssize(conv.strides), groups = site.attributes.integer("groups");
  Value kernel = site.operands[1];
  if (groups > 1) {
    // From [window..., c / groups, o] to [window..., c, o / groups].
    Shape shape = ops::with_extent(kernel.shape(), axes + 1, kernel.shape().back() / groups),
          split = shape;
    split.insert(split.end() - 1, groups);
    Axes order = all_axes(axes + 3);
    std::swap(order[axes], order[axes + 1]);
    shape[axes] *= groups;
    kernel = b.reshape(b.transpose(b.reshape(kernel, split), order), shape);
  }
  conv.feature_groups = groups;
  std::swap(conv.strides, conv.input_dilations);
  for (int64_t axis = 0; axis < axes; ++axis) {
    conv.low[axis] = (kernel.shape()[axis] - 1) * conv.window_dilations[axis] - conv.low[axis];
  }
  conv.pad_to_fit(site.operands[0].shape(), kernel.shape(), site.results[0].shape, 1);
  return conv.apply(b, {site.operands[0], b.reverse(kernel, all_axes(axes))}, site.results[0],
                    "[b, *, f]x[*, o, i]->[b, *, f]");
});

const LoweringRule kConvKernelGrad("conv_kernel_grad", [](Lowering& b, const Site& site) {
  Convolution conv(site.attributes);
  conv.batch_groups = site.attributes.integer("groups");
  std::swap(conv.strides, conv.window_dilations);
  conv.pad_to_fit(site.operands[0].shape(), site.operands[1].shape(), site.results[0].shape, 0);
  return conv.apply(b, site.operands, site.results[0], "[f, *, b]x[i, *, o]->[*, b, f]");
});

}  // namespace
}  // namespace demitasse::pjrt
