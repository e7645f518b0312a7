// The ops that a backend must implement, and that passes match on.
//
// Each is defined in its family's file. Axes in attributes are non-negative, and sorted unless
// they are a permutation.
#pragma once

#include "ir/op.h"

namespace demitasse::ops {

// Elementwise. The attribute "dtype" is the type of the result. Operands have one type, except
// that float16, bfloat16 and float32 may mix: all three are computed in float32.
// Backends find elementwise ops by name, so only those that passes match on are declared.
//
//   floats     exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
//              atanh erf erfc erfinv floor ceil round trunc sigmoid divide atan2
//              is_finite (gives bool)
//   numbers    negative abs sign add subtract multiply power
//              floor_divide remainder (both as in Python; an integer divided by zero gives zero)
//   all types  maximum minimum (both propagate NaN)
//              equal not_equal less less_equal (give bool)
//   integers   shift_left shift_right (arithmetic if signed), and, for bool too,
//              bitwise_and bitwise_or bitwise_xor
//
// The CPU also has instructions for the composites silu, gelu (the exact one) and elu
// (with alpha 1), and for silu_slope, gelu_slope and elu_slope, their derivatives.

/// From any type to any other, as `convert` in base/element.h does it. Without the flag
/// "rounds", a compiled program may keep a 16-bit result in float32, as it may any other op's.
extern const ir::Op kCast;
/// A cast without that flag, for an op's own result and for the casts that a dtype policy makes.
Tensor loose_cast(const Tensor& x, DType dtype);
extern const ir::Op kNegative;
extern const ir::Op kAdd;
extern const ir::Op kSubtract;
extern const ir::Op kMultiply;
extern const ir::Op kDivide;
extern const ir::Op kPower;
/// select(bool condition, if_true, if_false)
extern const ir::Op kSelect;
/// random_bits(position, key0, key1): a hash of three int32s, uniform over the int32s. It mixes
/// the position fully; keys that differ in few bits should be hashed first.
extern const ir::Op kRandomBits;

// Reductions, with "axes" and "dtype". The result has the operand's compute type; the two sums
// may instead accumulate floats in float64. Maximum and minimum take bool too, and propagate NaN.

extern const ir::Op kReduceSum;
extern const ir::Op kReduceSumOfSquares;
extern const ir::Op kReduceProduct;
extern const ir::Op kReduceMax;
extern const ir::Op kReduceMin;

// Views.

/// "shape"
extern const ir::Op kReshape;
/// "permutation": axis i of the result is axis permutation[i] of the operand.
extern const ir::Op kTranspose;
/// "shape"
extern const ir::Op kBroadcast;
/// "starts", "steps" (may be negative), "shape"
extern const ir::Op kSlice;

/// Its operand, but no pass may know that: what is computed from it again merges with nothing.
extern const ir::Op kBarrier;

/// No operands; "shape", "strides", "dtype" (int32 or int64). Each element is the dot product of
/// its index with the strides, wrapped to the type.
extern const ir::Op kIota;

/// The same bytes, row-major, as elements of "dtype". The last axis changes to suit.
extern const ir::Op kBitcast;

/// pad(x, scalar fill of x's type); "low", "high", "interior": elements added before, after and
/// between, per axis, none negative.
extern const ir::Op kPad;
/// concatenate(parts...), all of one type; "axis"
extern const ir::Op kConcatenate;

// Indexing. Indices are int64[m]. One outside [0, n) reads zeros and writes nothing.

/// gather(x[outer, n, inner], indices) -> [outer, m, inner]
extern const ir::Op kGather;
/// scatter(x[outer, n, inner], indices, updates[outer, m, inner]); "combine" is a `Combine`.
/// All but `kReplace` take only the kernel types: float32, float64, int64 and uint64.
extern const ir::Op kScatter;
/// check_indices(int64 or float64) -> the same numbers as int64. It throws, in the name of
/// "caller", unless each is whole and in [0, "extent"). If "labels" is 0, indices down to
/// -"extent" count from the end. It is 1 for class labels, and 2 for other non-negative values.
extern const ir::Op kCheckIndices;
/// Integers as int64. Running it throws, in the name of `op`, unless each is in [0, extent).
Tensor check_range(std::string_view op, const Tensor& values, int64_t extent);

// Along one "axis" of a tensor of a kernel type. NaN counts as the largest value, except in argmin.

/// "reverse"
extern const ir::Op kCumsum;
extern const ir::Op kCumprod;
/// The int64 position of the first extreme or NaN. The axis stays, with extent one.
extern const ir::Op kArgmax;
extern const ir::Op kArgmin;
/// The int64 positions of the first "count" elements in stable order; "descending".
extern const ir::Op kArgsort;

/// fft(real, imag) -> real, imag: the forward transform along the last axis, in float32 or float64.
extern const ir::Op kFft;

// Products. Both operands have one float type. "dtype" is that type or its compute type.

/// matmul(a[batch..., m, k], b[batch..., k, n]), with equal batch shapes, which may be empty.
extern const ir::Op kMatmul;

/// The same for two int8 operands, whose exact sums wrap to int32.
extern const ir::Op kByteMatmul;

/// coded_matmul(a[m, k], codes[lines, bytes], scales, zeros, group_of) -> [m, n] of "dtype"
///
/// The right operand is (code - zero) * scale, and its lines are its rows or, if it is "turned",
/// its columns. The codes are int8 or uint8; with "nibbles", each holds two neighbours of four
/// bits, the first in its lower half. With "groups_lines", the int64 `group_of` gives each line a
/// row of the two float32 tables. Otherwise it gives each position in a line a column of them.
extern const ir::Op kCodedMatmul;

inline bool is_matrix_product(const ir::Op* op) {
  return op == &kMatmul || op == &kByteMatmul || op == &kCodedMatmul;
}

/// recognised(fused, as written): two ways to one value. The first is computed and differentiated,
/// unless a gradient is wanted of a value that only the second has.
extern const ir::Op kRecognised;

/// solve_triangular(a[batch..., n, n], b[batch..., n, k]), in float32 or float64; "lower"
extern const ir::Op kSolveTriangular;

// Convolutions and pools are channels-last, with one to three spatial axes. All have "strides",
// "pad_low" and "pad_high" (not negative); convolutions also "dilations" and "groups", and
// maybe the flag "direct", which asks for plain sums over the windows. The flag "same" tells an
// exporter that the padding follows from the input's size.

/// conv(x[n, spatial..., c], kernel[window..., c / groups, o]) -> y[n, spatial..., o]
/// A depthwise convolution has groups == c == o.
extern const ir::Op kConv;
/// conv_input_grad(dy, kernel) -> dx, of "shape". It is also the transposed convolution.
extern const ir::Op kConvInputGrad;
/// conv_kernel_grad(x, dy) -> dkernel, of "shape"
extern const ir::Op kConvKernelGrad;

// Pools take floats and have "window". Padding takes no part in a maximum or an average.

extern const ir::Op kMaxPool;
/// max_pool_grad(x, dy) -> dx. The first of equal maxima in a window gets the gradient.
extern const ir::Op kMaxPoolGrad;
/// max_pool_select(x, t) -> y: the element of t where each window of x has its first maximum.
/// It is the gradient of `max_pool_grad`.
extern const ir::Op kMaxPoolSelect;
extern const ir::Op kAveragePool;
/// average_pool_grad(dy) -> dx, of "shape"
extern const ir::Op kAveragePoolGrad;

// Control flow.

/// cond(bool scalar, operands...), with the regions "if_true" and "if_false" over the operands.
extern const ir::Op kCond;
/// while(state..., operands...), with the regions "condition" and "body" over all of them. The
/// body gives the next state, and the results are the last.
/// "most_iterations" is a bound that the condition enforces, or -1.
extern const ir::Op kWhile;
/// scan(carry..., sequences..., operands...) -> carry..., stacked outputs...; "carries" and
/// "sequences" count the operands; "length", "reverse". The region "body" takes a slice of each
/// sequence in its place, and gives the next carry and the outputs.
extern const ir::Op kScan;
/// A scan whose first operand after the sequences is an int64 scalar. Only the slices below that
/// count are visited, and the outputs for the others are zeros.
extern const ir::Op kCountedScan;

// Communication among processes. The int32 token keeps every process's calls in one order.

/// start_sum(token, x) -> token, x in transit; x is float32, float64 or int64.
extern const ir::Op kStartSum;
/// finish_sum(token, x in transit) -> token, the sum of every process's x
extern const ir::Op kFinishSum;

}  // namespace demitasse::ops
