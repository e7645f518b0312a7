// The engine's ops, with every argument positional and required. Defaults belong to the callers.
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "ops/primitives.h"

namespace demitasse::python {
namespace {

/// The type in which Python passes an argument that the engine takes as `Argument`.
template <typename Argument>
struct Passed {
  using Type = Argument;
};
template <>
struct Passed<const Tensor&> {
  using Type = const Operand&;
};
template <>
struct Passed<const Tensors&> {
  using Type = const Operands&;
};
template <>
struct Passed<const AxisSet&> {
  using Type = const std::optional<Axes>&;
};

template <typename>
auto nullable_argument() {
  return nb::arg().none();
}

template <typename Result, typename... Arguments>
void define(nb::module_& module, const char* name, Result (*op)(Arguments...)) {
  module.def(
      name,
      [op](typename Passed<Arguments>::Type... arguments) {
        // Recording an op is too brief to be worth handing over the GIL.
        std::optional<nb::gil_scoped_release> unlocked;
        if (!is_tracing()) unlocked.emplace();
        return op(arguments...);
      },
      nullable_argument<Arguments>()...);
}

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Tensor&, const Tensor&);
using Reduction = Tensor (*)(const Tensor&, const AxisSet&, bool);
using Bounds = std::tuple<std::optional<int64_t>, std::optional<int64_t>, int64_t>;

void bind_options(nb::module_& module) {
  nb::enum_<Combine>(module, "Combine")
      .value("REPLACE", Combine::kReplace)
      .value("ADD", Combine::kAdd)
      .value("MULTIPLY", Combine::kMultiply)
      .value("MAX", Combine::kMax)
      .value("MIN", Combine::kMin);
  nb::enum_<PadMode>(module, "PadMode")
      .value("CONSTANT", PadMode::kConstant)
      .value("EDGE", PadMode::kEdge)
      .value("REFLECT", PadMode::kReflect)
      .value("SYMMETRIC", PadMode::kSymmetric)
      .value("WRAP", PadMode::kWrap);
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("NEAREST", Interpolation::kNearest)
      .value("LINEAR", Interpolation::kLinear)
      .value("CUBIC", Interpolation::kCubic)
      .value("LANCZOS3", Interpolation::kLanczos3)
      .value("LANCZOS5", Interpolation::kLanczos5);
  nb::enum_<Layout>(module, "Layout")
      .value("CHANNELS_LAST", Layout::kChannelsLast)
      .value("CHANNELS_FIRST", Layout::kChannelsFirst);
  nb::class_<Padding>(module, "Padding").def(nb::init<Shape, Shape, bool>());
  nb::class_<ConvOptions>(module, "ConvOptions")
      .def(nb::init<Shape, Padding, Shape, int64_t, Layout>());
  nb::class_<PoolOptions>(module, "PoolOptions").def(nb::init<Shape, Padding, Layout>());
}

void bind_uniform_families(nb::module_& module) {
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Unary>>{{"negative", negative},
                                                            {"abs", abs},
                                                            {"sign", sign},
                                                            {"square", square},
                                                            {"reciprocal", reciprocal},
                                                            {"floor", floor},
                                                            {"ceil", ceil},
                                                            {"round", round},
                                                            {"trunc", trunc},
                                                            {"sqrt", sqrt},
                                                            {"rsqrt", rsqrt},
                                                            {"exp", exp},
                                                            {"exp2", exp2},
                                                            {"expm1", expm1},
                                                            {"log", log},
                                                            {"log2", log2},
                                                            {"log10", log10},
                                                            {"log1p", log1p},
                                                            {"sin", sin},
                                                            {"cos", cos},
                                                            {"tan", tan},
                                                            {"arcsin", arcsin},
                                                            {"arccos", arccos},
                                                            {"arctan", arctan},
                                                            {"sinh", sinh},
                                                            {"cosh", cosh},
                                                            {"tanh", tanh},
                                                            {"arcsinh", arcsinh},
                                                            {"arccosh", arccosh},
                                                            {"arctanh", arctanh},
                                                            {"erf", erf},
                                                            {"erfc", erfc},
                                                            {"erfinv", erfinv},
                                                            {"lgamma", lgamma},
                                                            {"isfinite", isfinite},
                                                            {"isinf", isinf},
                                                            {"isnan", isnan},
                                                            {"logical_not", logical_not},
                                                            {"bitwise_not", bitwise_not},
                                                            {"relu", relu},
                                                            {"relu6", relu6},
                                                            {"selu", selu},
                                                            {"silu", silu},
                                                            {"hard_silu", hard_silu},
                                                            {"mish", mish},
                                                            {"sigmoid", sigmoid},
                                                            {"log_sigmoid", log_sigmoid},
                                                            {"hard_sigmoid", hard_sigmoid},
                                                            {"sparse_sigmoid", sparse_sigmoid},
                                                            {"hard_tanh", hard_tanh},
                                                            {"softsign", softsign},
                                                            {"softplus", softplus},
                                                            {"sparse_plus", sparse_plus},
                                                            {"tanh_shrink", tanh_shrink},
                                                            {"ravel", ravel},
                                                            {"zeros_like", zeros_like},
                                                            {"ones_like", ones_like},
                                                            {"stop_gradient", stop_gradient}}) {
    define(module, name, op);
  }
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Binary>>{{"add", add},
                                                             {"subtract", subtract},
                                                             {"multiply", multiply},
                                                             {"divide", divide},
                                                             {"floor_divide", floor_divide},
                                                             {"remainder", remainder},
                                                             {"power", power},
                                                             {"maximum", maximum},
                                                             {"minimum", minimum},
                                                             {"logaddexp", logaddexp},
                                                             {"hypot", hypot},
                                                             {"gammainc", gammainc},
                                                             {"arctan2", arctan2},
                                                             {"equal", equal},
                                                             {"not_equal", not_equal},
                                                             {"less", less},
                                                             {"less_equal", less_equal},
                                                             {"greater", greater},
                                                             {"greater_equal", greater_equal},
                                                             {"logical_and", logical_and},
                                                             {"logical_or", logical_or},
                                                             {"logical_xor", logical_xor},
                                                             {"bitwise_and", bitwise_and},
                                                             {"bitwise_or", bitwise_or},
                                                             {"bitwise_xor", bitwise_xor},
                                                             {"left_shift", left_shift},
                                                             {"right_shift", right_shift}}) {
    define(module, name, op);
  }
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Reduction>>{{"sum", sum},
                                                                {"prod", prod},
                                                                {"mean", mean},
                                                                {"max", max},
                                                                {"min", min},
                                                                {"all", all},
                                                                {"any", any},
                                                                {"logsumexp", logsumexp}}) {
    define(module, name, op);
  }
}

void bind_plain_ops(nb::module_& module) {
  define(module, "cast", cast);
  define(module, "loose_cast", ops::loose_cast);
  define(module, "clip", clip);
  define(module, "where", where);
  define(module, "leaky_relu", leaky_relu);
  define(module, "threshold", threshold);
  define(module, "elu", elu);
  define(module, "celu", celu);
  define(module, "gelu", gelu);
  define(module, "squareplus", squareplus);
  define(module, "hard_shrink", hard_shrink);
  define(module, "soft_shrink", soft_shrink);
  define(module, "glu", glu);
  define(module, "softmax", softmax);
  define(module, "log_softmax", log_softmax);
  define(module, "sparsemax", sparsemax);
  define(module, "full", full);
  define(module, "iota", iota);
  define(module, "arange", arange);
  define(module, "linspace", linspace);
  define(module, "eye", eye);
  define(module, "tri", tri);
  define(module, "tril", tril);
  define(module, "triu", triu);
  define(module, "one_hot", one_hot);
  define(module, "reshape", reshape);
  define(module, "expand_dims", expand_dims);
  define(module, "broadcast_to", broadcast_to);
  define(module, "swapaxes", swapaxes);
  define(module, "moveaxis", moveaxis);
  define(module, "flip", flip);
  define(module, "roll", roll);
  define(module, "concatenate", concatenate);
  define(module, "stack", stack);
  define(module, "unstack", unstack);
  define(module, "split", split);
  define(module, "split_at", split_at);
  define(module, "tile", tile);
  define(module, "repeat", repeat);
  define(module, "pad", pad);
  define(module, "check_range", ops::check_range);
  define(module, "take", take);
  define(module, "take_along_axis", take_along_axis);
  define(module, "gather", gather);
  define(module, "scatter", scatter);
  define(module, "segment_reduce", segment_reduce);
  define(module, "dynamic_slice", dynamic_slice);
  define(module, "dynamic_update_slice", dynamic_update_slice);
  define(module, "var", var);
  define(module, "stddev", stddev);
  define(module, "argmax", argmax);
  define(module, "argmin", argmin);
  define(module, "cumsum", cumsum);
  define(module, "cumprod", cumprod);
  define(module, "sort", sort);
  define(module, "argsort", argsort);
  define(module, "searchsorted", searchsorted);
  define(module, "matmul", matmul);
  define(module, "tensordot", tensordot);
  define(module, "einsum", einsum);
  define(module, "batch_norm", batch_norm);
  define(module, "layer_norm", layer_norm);
  define(module, "rms_norm", rms_norm);
  define(module, "normalize", normalize);
  define(module, "categorical_crossentropy", categorical_crossentropy);
  define(module, "sparse_categorical_crossentropy", sparse_categorical_crossentropy);
  define(module, "binary_crossentropy", binary_crossentropy);
  define(module, "resize", resize);
  define(module, "scale_and_translate", scale_and_translate);
  define(module, "ctc_loss", ctc_loss);
  define(module, "cholesky", cholesky);
  define(module, "solve_triangular", solve_triangular);
  define(module, "solve", solve);
  define(module, "inv", inv);
  define(module, "det", det);
  define(module, "pinv", pinv);
  define(module, "bitcast", bitcast);
  define(module, "i0", i0);
  define(module, "nextafter", static_cast<Binary>(nextafter));
  define(module, "result_type", result_type);
  define(module, "conv", conv);
  define(module, "depthwise_conv", depthwise_conv);
  define(module, "conv_transpose", conv_transpose);
  define(module, "max_pool", max_pool);
  define(module, "average_pool", average_pool);
  define(module, "random_uniform", random::uniform);
  define(module, "random_normal", random::normal);
  define(module, "random_truncated_normal", random::truncated_normal);
  define(module, "random_randint", random::randint);
  define(module, "random_categorical", random::categorical);
  define(module, "random_shuffle", random::shuffle);
  define(module, "random_dropout", random::dropout);
  define(module, "random_split", random::split);
}

/// Ops that are overloaded, or that take or give structs.
void bind_adapted_ops(nb::module_& module) {
  define(
      module, "squeeze", +[](const Tensor& x, const std::optional<Axes>& axes) {
        return axes ? squeeze(x, *axes) : squeeze(x);
      });
  define(
      module, "transpose", +[](const Tensor& x, const std::optional<Axes>& order) {
        return order ? transpose(x, *order) : transpose(x);
      });
  define(
      module, "slice", +[](const Tensor& x, const std::vector<Bounds>& bounds) {
        std::vector<Slice> slices;
        slices.reserve(bounds.size());
        for (const auto& [start, stop, step] : bounds) slices.push_back({start, stop, step});
        return slice(x, slices);
      });
  define(
      module, "moments", +[](const Tensor& x, const AxisSet& axes, bool keepdims) {
        const auto [mean, variance] = moments(x, axes, keepdims);
        return Tensors{mean, variance};
      });
  define(
      module, "top_k", +[](const Tensor& x, int64_t k, int64_t axis) {
        const auto [values, indices] = top_k(x, k, axis);
        return Tensors{values, indices};
      });
  define(
      module, "unique", +[](const Tensor& x, std::optional<int64_t> size) {
        const auto [values, firsts, counts, inverse] = unique(x, size);
        return Tensors{values, firsts, counts, inverse};
      });
  define(
      module, "ctc_greedy_decode",
      +[](const Tensor& logits, const Tensor& lengths, int64_t blank, bool merge) {
        const auto [labels, scores] = ctc_greedy_decode(logits, lengths, blank, merge);
        return Tensors{labels, scores};
      });
  define(
      module, "ctc_beam_search",
      +[](const Tensor& logits, const Tensor& lengths, int64_t blank, int64_t width,
          int64_t paths) {
        const auto [labels, scores] = ctc_beam_search(logits, lengths, blank, width, paths);
        return Tensors{labels, scores};
      });
  define(
      module, "lu", +[](const Tensor& a) {
        const auto [factors, pivots] = lu(a);
        return Tensors{factors, pivots};
      });
  define(
      module, "qr", +[](const Tensor& a, bool complete) {
        const auto [q, r] = qr(a, complete);
        return Tensors{q, r};
      });
  define(
      module, "eigh", +[](const Tensor& a) {
        const auto [values, vectors] = eigh(a);
        return Tensors{values, vectors};
      });
  define(
      module, "eig", +[](const Tensor& a) {
        const auto [values, vectors] = eig(a);
        return Tensors{values.real, values.imag, vectors.real, vectors.imag};
      });
  define(
      module, "svd", +[](const Tensor& a, bool complete) {
        const auto [u, s, vh] = svd(a, complete);
        return Tensors{u, s, vh};
      });
  define(
      module, "slogdet", +[](const Tensor& a) {
        const auto [sign, size] = slogdet(a);
        return Tensors{sign, size};
      });
  define(
      module, "fft", +[](const Tensor& real, const Tensor& imag) {
        const ComplexPair result = fft({real, imag});
        return Tensors{result.real, result.imag};
      });
  define(
      module, "ifft", +[](const Tensor& real, const Tensor& imag) {
        const ComplexPair result = ifft({real, imag});
        return Tensors{result.real, result.imag};
      });
  define(
      module, "rfft", +[](const Tensor& x, std::optional<int64_t> length) {
        const ComplexPair result = rfft(x, length);
        return Tensors{result.real, result.imag};
      });
  define(
      module, "irfft", +[](const Tensor& real, const Tensor& imag, std::optional<int64_t> length) {
        return irfft({real, imag}, length);
      });
  define(
      module, "dot_product_attention",
      +[](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
          const Tensor& mask, std::optional<double> scale, bool causal,
          std::optional<double> soft_cap) {
        return dot_product_attention(query, key, value, {bias, mask, scale, causal, soft_cap});
      });
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_options(module);
  bind_uniform_families(module);
  bind_plain_ops(module);
  bind_adapted_ops(module);
}

}  // namespace demitasse::python
