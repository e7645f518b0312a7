// Fourier transforms, all built on the forward complex one.
#include "ops/support.h"

namespace demitasse::ops {
namespace {

Types infer_fft(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  check_kernel_type(op, operands[0].dtype);
  if (operands[0] != operands[1] || !is_float(operands[0].dtype) || operands[0].shape.empty()) {
    fail(op.name, "it is not defined for the parts ", operands[0], " and ", operands[1]);
  }
  return operands;
}

ComplexPair forward(const ComplexPair& x) {
  const Tensors parts = ir::apply_multiple(kFft, {x.real, x.imag});
  return {parts[0], parts[1]};
}

/// The conjugate transform: exchanging the parts before and after flips the sign of the angles.
ComplexPair adjoint(const ComplexPair& x) {
  const ComplexPair exchanged = forward({x.imag, x.real});
  return {exchanged.imag, exchanged.real};
}

Tensors fft_gradient(const Backward& backward) {
  const ComplexPair gradient = adjoint({backward.cotangents[0], backward.cotangents[1]});
  return {gradient.real, gradient.imag};
}

/// Checks the parts and gives the type of their transform.
DType checked_type(std::string_view op, const ComplexPair& x) {
  if (x.real.shape() != x.imag.shape()) {
    fail(op, "the parts ", x.real.type(), " and ", x.imag.type(), " differ in shape");
  }
  if (x.real.rank() == 0) fail(op, "it needs at least one axis, but got ", x.real.type());
  return float_type(promote(x.real.dtype(), x.imag.dtype()));
}

ComplexPair cast_parts(const ComplexPair& x, DType dtype) {
  return {cast(x.real, dtype), cast(x.imag, dtype)};
}

int64_t checked_length(std::string_view op, int64_t length) {
  if (length < 1) fail(op, "the length must be at least 1, not ", length);
  return length;
}

/// Cuts the last axis, or pads it with zeros.
Tensor with_length(const Tensor& x, int64_t length) {
  if (x.dim(-1) >= length) return slice_axis(x, -1, {.stop = length});
  return pad_axis(x, x.rank() - 1, 0, length - x.dim(-1), 0);
}

const StoredForm kFftForm = {2};

}  // namespace

const Op kFft("fft", OpKind::kOther, infer_fft, fft_gradient,
              {.axes = ir::along_last_axis, .stored = &kFftForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

ComplexPair fft(const ComplexPair& x) {
  const DType dtype = checked_type("fft", x);
  return cast_parts(forward(cast_parts(x, compute_type(dtype))), dtype);
}

ComplexPair ifft(const ComplexPair& x) {
  const DType dtype = checked_type("ifft", x);
  const ComplexPair sums = adjoint(cast_parts(x, compute_type(dtype)));
  const int64_t length = x.real.dim(-1);
  return cast_parts({sums.real / length, sums.imag / length}, dtype);
}

ComplexPair rfft(const Tensor& x, std::optional<int64_t> length) {
  const DType dtype = checked_type("rfft", {x, x});
  const int64_t count = checked_length("rfft", length.value_or(x.dim(-1)));
  const Tensor signal = with_length(widen(x), count);
  const ComplexPair all = forward({signal, zeros_like(signal)});
  return cast_parts({with_length(all.real, count / 2 + 1), with_length(all.imag, count / 2 + 1)},
                    dtype);
}

Tensor irfft(const ComplexPair& x, std::optional<int64_t> length) {
  const DType dtype = checked_type("irfft", x);
  const int64_t count = checked_length("irfft", length.value_or(2 * (x.real.dim(-1) - 1)));
  // A frequency with a mirror image counts twice in the real part, which is all that is wanted.
  const Tensor frequency = iota({count / 2 + 1}, 0);
  const Tensor mirrored = (frequency > 0) & (frequency < (count + 1) / 2);
  const Tensor weight = (cast(mirrored, compute_type(dtype)) + 1) / count;
  const auto weighted = [&](const Tensor& part) {
    return with_length(with_length(part, weight.size()) * weight, count);
  };
  return cast(adjoint({weighted(x.real), weighted(x.imag)}).real, dtype);
}

}  // namespace demitasse
