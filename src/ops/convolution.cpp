// Convolutions. The three primitives are each other's gradients.
#include <algorithm>

#include "ir/trace.h"
#include "ops/empty.h"
#include "ops/windows.h"

namespace demitasse::ops {
namespace {

Shape window_of(const Shape& kernel) { return {kernel.begin(), kernel.end() - 2}; }

Attributes attributes_of(const Windows& windows, int64_t groups, bool direct) {
  return {{"strides", windows.strides},     {"pad_low", windows.low}, {"pad_high", windows.high},
          {"dilations", windows.dilations}, {"groups", groups},       {"direct", int64_t{direct}}};
}

/// A constant kernel counts, blurs or takes differences, and its user relies on exact zeros. A
/// learned one can bear the noise of a faster method.
bool is_constant(const Tensor& kernel) { return !ir::TensorState::of(kernel).varies; }

Windows windows_of(const Attributes& attributes, const Shape& kernel) {
  return {window_of(kernel), attributes.integers("strides"), attributes.integers("dilations"),
          attributes.integers("pad_low"), attributes.integers("pad_high")};
}

Shape convolved_shape(const Op& op, const TensorType& x, const TensorType& kernel,
                      const Attributes& attributes) {
  const size_t rank = x.shape.size();
  const int64_t groups = attributes.integer("groups");
  if (rank < 3 || kernel.shape.size() != rank || kernel.shape.back() % groups != 0 ||
      kernel.shape[rank - 2] * groups != x.shape.back()) {
    fail(op.name, "the kernel ", kernel, " in ", groups, " groups does not suit the input ", x);
  }
  Shape shape = windows_of(attributes, kernel.shape).output_shape(op.name, x);
  shape.back() = kernel.shape.back();
  check_shape(op.name, shape);
  return shape;
}

DType checked_dtype(const Op& op, const Types& operands, const Attributes& attributes) {
  const DType given = operands[0].dtype, dtype = attributes.dtype();
  if (!is_float(given) || operands[1].dtype != given ||
      (dtype != given && dtype != compute_type(given))) {
    fail<TypeError>(op.name, operands[0], " and ", operands[1], " cannot give ", dtype);
  }
  return dtype;
}

void check_cotangent(const Op& op, const TensorType& dy, const Shape& expected) {
  if (dy.shape != expected) fail(op.name, "the cotangent is ", dy, " but must be ", expected);
}

Types infer_conv(const Op& op, const Types& operands, const Attributes& attributes) {
  return {{checked_dtype(op, operands, attributes),
           convolved_shape(op, operands[0], operands[1], attributes)}};
}

Types infer_input_grad(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType x = {checked_dtype(op, operands, attributes), attributes.integers("shape")};
  check_shape(op.name, x.shape);
  check_cotangent(op, operands[0], convolved_shape(op, x, operands[1], attributes));
  return {x};
}

Types infer_kernel_grad(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType kernel = {checked_dtype(op, operands, attributes), attributes.integers("shape")};
  check_cotangent(op, operands[1], convolved_shape(op, operands[0], kernel, attributes));
  return {kernel};
}

/// Applies one of the three primitives, with the geometry of another, to get the gradient of
/// `input`. The cotangent is the first operand, or with `swapped` the second.
Tensor gradient_by(const Op& op, const Backward& backward, size_t input, const Shape& kernel,
                   bool swapped) {
  if (!backward.needs[input]) return {};
  Tensors operands = in_common_type(backward.cotangent(), backward.inputs[1 - input]);
  if (swapped) std::swap(operands[0], operands[1]);
  const DType dtype = operands[0].dtype();
  // The master copy of a kernel wants every bit of its gradient.
  const Attributes attributes =
      attributes_of(windows_of(backward.attributes, kernel), backward.attributes.integer("groups"),
                    backward.attributes.flag("direct"))
          .with("dtype", &op == &kConvKernelGrad ? compute_type(dtype) : dtype);
  return ir::apply(
      op, operands,
      &op == &kConv ? attributes : attributes.with("shape", backward.inputs[input].shape()));
}

Tensors conv_gradient(const Backward& backward) {
  const Shape& kernel = backward.inputs[1].shape();
  return {gradient_by(kConvInputGrad, backward, 0, kernel, false),
          gradient_by(kConvKernelGrad, backward, 1, kernel, true)};
}

Tensors input_grad_gradient(const Backward& backward) {
  const Shape& kernel = backward.inputs[1].shape();
  return {gradient_by(kConv, backward, 0, kernel, false),
          gradient_by(kConvKernelGrad, backward, 1, kernel, false)};
}

Tensors kernel_grad_gradient(const Backward& backward) {
  const Shape& kernel = backward.outputs[0].shape();
  return {gradient_by(kConvInputGrad, backward, 0, kernel, true),
          gradient_by(kConv, backward, 1, kernel, true)};
}

/// A call as the user made it, for checks and their messages.
struct Request {
  std::string_view op;
  const Tensor& x;
  const Tensor& kernel;
  const ConvOptions& options;

  int64_t channel_axis() const {
    return options.layout == Layout::kChannelsLast ? x.rank() - 1 : 1;
  }
  DType dtype() const { return float_type(promote(x.dtype(), kernel.dtype())); }

  [[noreturn]] void reject(const std::string& reason) const {
    fail(op, reason, " (input ", x.type(), ", kernel ", kernel.type(), ", ",
         options.layout == Layout::kChannelsLast ? "channels_last" : "channels_first", ")");
  }

  Windows windows() const {
    spatial_rank(op, x);
    if (kernel.rank() != x.rank()) reject("the kernel must have as many axes as the input");
    return Windows::from_options(op, window_of(kernel.shape()), options.strides, options.dilations,
                                 options.padding);
  }

  void check_groups() const {
    if (options.groups < 1 || kernel.dim(-1) % options.groups != 0) {
      reject(concat(kernel.dim(-1), " channels cannot be cut into ", options.groups, " groups"));
    }
  }

  void check_channels(int64_t expected) const {
    const int64_t channels = x.dim(channel_axis());
    if (channels != expected) {
      reject(concat("the input has ", channels, " channels but the kernel expects ", expected));
    }
  }
};

/// If the input was just padded with zeros along its spatial axes, moves that into `windows`.
Tensor absorb_zero_padding(const Request& request, Windows& windows) {
  const Tensor& x = request.x;
  const std::optional<ir::Call> call = ir::producer(x, kPad);
  if (!call || ir::constant_value(call->operands[1]) != 0.0) return x;
  const Shape &low = call->attributes.integers("low"), &high = call->attributes.integers("high");
  const int64_t channels = request.channel_axis();
  if (call->attributes.integers("interior") != Shape(x.rank(), 0) ||
      low[0] + high[0] + low[channels] + high[channels] > 0) {
    return x;
  }
  const size_t first = channels == 1 ? 2 : 1;
  for (size_t axis = 0; axis < windows.size.size(); ++axis) {
    windows.low[axis] += low[first + axis];
    windows.high[axis] += high[first + axis];
  }
  return call->operands[0];
}

bool is_pointwise(const Windows& windows) {
  const Shape ones(windows.size.size(), 1), none(windows.size.size(), 0);
  return windows.size == ones && windows.strides == ones && windows.low == none &&
         windows.high == none;
}

Tensor build_convolution(const Request& request, Windows windows, const Tensor& grouped_kernel,
                         int64_t groups, bool absorbs_padding) {
  const Layout layout = request.options.layout;
  const DType dtype = request.dtype();
  const TensorType input = to_channels_last(request.x, layout).type();
  if (request.options.padding.automatic) windows.pad_to_same(input.shape);
  Shape shape = windows.output_shape(request.op, input);
  const int64_t channels = input.shape.back(), filters = grouped_kernel.dim(-1);
  shape.back() = filters;

  const Windows unabsorbed = windows;
  Tensor x = absorbs_padding ? absorb_zero_padding(request, windows) : request.x;
  x = cast(to_channels_last(x, layout), dtype);
  const Tensor kernel = cast(grouped_kernel, dtype);
  if (x.size() == 0 || kernel.size() == 0)
    return from_channels_last(make_dependent_zeros({x, kernel}, shape, dtype), layout);
  if (groups == 1 && is_pointwise(windows)) {
    return from_channels_last(matmul(x, reshape(kernel, {channels, filters})), layout);
  }
  if (groups > 1 && groups == channels) {
    // Depthwise kernels expect one filter per channel.
    x = repeat(x, filters / channels, -1);
    groups = filters;
  }
  const bool same = request.options.padding.automatic && windows.low == unabsorbed.low &&
                    windows.high == unabsorbed.high;
  const Attributes attributes = attributes_of(windows, groups, is_constant(grouped_kernel))
                                    .with("dtype", dtype)
                                    .with("same", int64_t{same});
  return from_channels_last(ir::apply(kConv, {x, kernel}, attributes), layout);
}

Tensor convolve(const Request& request, const Windows& windows, const Tensor& grouped_kernel,
                int64_t groups) {
  const auto build = [&](bool absorbs_padding) {
    return build_convolution(request, windows, grouped_kernel, groups, absorbs_padding);
  };
  if (!ir::is_tape_open() || !ir::producer(request.x, kPad)) return build(true);
  // The padded tensor may be a source of the tape.
  return is_tracing() ? ir::apply(kRecognised, {build(true), build(false)}) : build(false);
}

/// Sets the padding along `axis` of the convolution that is being transposed. The padding after
/// the data is negative where the result reaches beyond the last window.
void pad_for_transpose(Windows& windows, size_t axis, bool same, std::optional<int64_t> extra) {
  const int64_t span = windows.span(axis), stride = windows.strides[axis];
  if (same) {
    // Seen as a convolution of the spread-out input, this is its padding on both sides.
    const int64_t total = extra ? span + span % 2 - 2 + *extra : span + stride - 2;
    const int64_t before = std::min(total - total / 2, span - 1);
    windows.low[axis] = span - 1 - before;
    windows.high[axis] = span - 1 - (total - before);
  } else {
    const bool unpadded = windows.low[axis] == 0 && windows.high[axis] == 0;
    windows.high[axis] -= extra.value_or(unpadded ? std::max<int64_t>(stride - span, 0) : 0);
  }
}

WorkAxes conv_axes(const Types& /*operands*/, const Shape& result,
                   const Attributes& /*attributes*/) {
  WorkAxes axes = {{AxisKind::kParallel, {0, kAbsent}, 0}};
  for (int64_t axis = 1; axis < std::ssize(result); ++axis)
    axes.push_back({AxisKind::kWindowed, {axis, kAbsent}, axis});
  return axes;
}

WorkAxes kernel_grad_axes(const Types& /*operands*/, const Shape& /*result*/,
                          const Attributes& /*attributes*/) {
  return {{AxisKind::kReduced, {0, 0}}};
}

bool convolves(const Types& operands, const Attributes& attributes) {
  return slides(operands, attributes) &&
         all_within(attributes.integers("dilations"), rank_of(operands[0]) - 2, 1) &&
         within(attributes.integer("groups"), 1, INT32_MAX);
}

StoredForm conv_form(std::initializer_list<Field> more) {
  std::vector<Field> fields = window_fields({{"dilations", Field::kIntegers},
                                             {"groups", Field::kInteger},
                                             kTypeField,
                                             {"direct", Field::kFlag}});
  fields.insert(fields.end(), more);
  return {2, fields, convolves};
}

const StoredForm kConvForm = conv_form({});
const StoredForm kGradForm = conv_form({kShapeField});

}  // namespace

const Op kConv("conv", OpKind::kOther, infer_conv, conv_gradient,
               {.axes = conv_axes, .stored = &kConvForm});
const Op kConvInputGrad("conv_input_grad", OpKind::kOther, infer_input_grad, input_grad_gradient,
                        {.axes = conv_axes, .stored = &kGradForm});
const Op kConvKernelGrad("conv_kernel_grad", OpKind::kOther, infer_kernel_grad,
                         kernel_grad_gradient, {.axes = kernel_grad_axes, .stored = &kGradForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor conv(const Tensor& x, const Tensor& kernel, const ConvOptions& options) {
  const Request request = {"conv", x, kernel, options};
  const Windows windows = request.windows();
  request.check_groups();
  request.check_channels(kernel.dim(-2) * options.groups);
  return convolve(request, windows, kernel, options.groups);
}

Tensor depthwise_conv(const Tensor& x, const Tensor& kernel, const ConvOptions& options) {
  const Request request = {"depthwise_conv", x, kernel, options};
  const Windows windows = request.windows();
  const int64_t channels = kernel.dim(-2);
  request.check_channels(channels);
  Shape grouped = windows.size;
  grouped.insert(grouped.end(), {1, channels * kernel.dim(-1)});
  return convolve(request, windows, reshape(kernel, grouped), channels);
}

Tensor conv_transpose(const Tensor& x, const Tensor& kernel, const ConvOptions& options,
                      const std::vector<int64_t>& output_padding) {
  const Request request = {"conv_transpose", x, kernel, options};
  Windows windows = request.windows();
  request.check_groups();
  request.check_channels(kernel.dim(-1));
  const DType dtype = request.dtype();
  const Tensor input = cast(to_channels_last(x, options.layout), dtype);
  const size_t axes = windows.size.size();
  const Shape extras = per_axis(request.op, "output padding", output_padding, axes, 0, 0);

  Shape shape = with_extent(input.shape(), x.rank() - 1, kernel.dim(-2) * options.groups);
  Shape unreached(x.rank(), 0);
  for (size_t axis = 0; axis < axes; ++axis) {
    pad_for_transpose(windows, axis, options.padding.automatic,
                      output_padding.empty() ? std::nullopt : std::optional(extras[axis]));
    const int64_t stride = windows.strides[axis];
    int64_t& extent = shape[axis + 1];
    if (extent == 0) continue;
    extent = (extent - 1) * stride + windows.span(axis) - windows.low[axis] - windows.high[axis];
    if (extent <= 0) request.reject(concat("the padding leaves nothing of spatial axis ", axis));
    // A whole stride beyond the last window would hold another, so that much is added afterwards.
    unreached[axis + 1] = std::max<int64_t>(-windows.high[axis] - (stride - 1), 0);
    extent -= unreached[axis + 1];
    windows.high[axis] = std::max<int64_t>(windows.high[axis], 0);
  }
  const Attributes attributes = attributes_of(windows, options.groups, is_constant(kernel))
                                    .with("dtype", dtype)
                                    .with("shape", shape);
  const Tensor y = x.size() == 0 || kernel.size() == 0
                       ? make_dependent_zeros({x, kernel}, shape, dtype)
                       : ir::apply(kConvInputGrad, {input, cast(kernel, dtype)}, attributes);
  return from_channels_last(pad(y, Shape(x.rank(), 0), unreached), options.layout);
}

}  // namespace demitasse
