// Counter-based random draws: each is a hash of its position and its key.
#include <array>
#include <cmath>
#include <numbers>

#include "base/element.h"
#include "ir/trace.h"
#include "ops/support.h"

namespace demitasse::ops {
namespace {

bool hashes(const Types& operands, const Attributes& attributes) {
  return attributes.dtype() == DType::kInt32 && keeps_type(operands, attributes);
}

const StoredForm kHashForm = {3, {kTypeField}, hashes};

}  // namespace

const Op kRandomBits("random_bits", OpKind::kElementwise, elementwise_on<Domain::kIntegers>,
                     ir::no_gradient, {.stored = &kHashForm});

}  // namespace demitasse::ops

namespace demitasse::random {

using namespace ops;

namespace {

/// Independent sequences that one key gives.
enum class Stream : uint8_t { kFirstWord, kSecondWord, kSubkeys };

Tensor hash(const Tensor& position, const Tensor& first, const Tensor& second) {
  return apply_as(kRandomBits, {position, first, second}, DType::kInt32);
}

/// The key as int32s. The upper half of a word that needs one is mixed in.
Tensor key_words(std::string_view op, const Tensor& key) {
  if (!is_integer(key.dtype())) fail<TypeError>(op, "a key holds integers, not ", key.type());
  if (key.shape() != Shape{2}) fail(op, "a key holds two integers, but this is ", key.type());
  Tensor lower = cast(key, DType::kInt32);
  if (size_of(key.dtype()) < 8) return lower;
  const Tensor upper = cast(right_shift(cast(key, DType::kInt64) - lower, 32), DType::kInt32);
  return where(upper == 0, lower, hash(upper, lower, 0));
}

Tensor draw(std::string_view op, const Tensor& key, const Shape& shape,
            Stream stream = Stream::kFirstWord) {
  check_shape(op, shape);
  const Tensors words = unstack(key_words(op, key));
  // Seeds count up, and the hash mixes only its position fully, so each word takes a turn there.
  const Tensor seed = hash(words[0], 0x243f6a88 + static_cast<int>(stream), 0x13198a2e);
  const Tensor first = hash(words[1], seed, 0x03707344);
  Tensor second = hash(first, seed, 0x299f31d0);
  const Strides strides = dense_strides(shape);
  if (element_count(shape) > UINT32_MAX) {
    const Tensor lap = right_shift(strided_iota(shape, strides, DType::kInt64), 32);
    second = hash(cast(lap, DType::kInt32), second, first);
  }
  return hash(strided_iota(shape, strides, DType::kInt32), first, second);
}

/// Uniform over the int64s.
Tensor draw_wide(std::string_view op, const Tensor& key, const Shape& shape) {
  const Tensor upper = cast(draw(op, key, shape), DType::kInt64);
  return left_shift(upper, 32) | cast(draw(op, key, shape, Stream::kSecondWord), DType::kUInt32);
}

/// Uniform in [0, 1), in the compute type of `dtype`.
Tensor fraction(std::string_view op, const Tensor& key, const Shape& shape, DType dtype) {
  if (dtype == DType::kFloat64) {
    return cast(draw_wide(op, key, shape) & ((int64_t{1} << 53) - 1), dtype) * 0x1p-53;
  }
  return cast(draw(op, key, shape) & 0xffffff, DType::kFloat32) * 0x1p-24;
}

/// Uniform in (-1, 1), and symmetric.
Tensor signed_fraction(std::string_view op, const Tensor& key, const Shape& shape, DType dtype) {
  if (dtype == DType::kFloat64) {
    return (cast(right_shift(draw_wide(op, key, shape), 11), dtype) + 0.5) * 0x1p-52;
  }
  return (cast(right_shift(draw(op, key, shape), 8), DType::kFloat32) + 0.5) * 0x1p-23;
}

void check_float(std::string_view op, DType dtype) {
  if (!is_float(dtype)) fail<TypeError>(op, "it draws floats, not ", dtype);
}

Tensor parameter(std::string_view op, std::string_view role, const Tensor& value,
                 const Shape& shape, DType dtype) {
  check_broadcasts(op, role, value, shape);
  return cast(value, compute_type(dtype));
}

/// A step away from `x` that is just long enough to survive rounding to `dtype`.
Tensor min_step(const Tensor& x, DType dtype) {
  const bool float16 = dtype == DType::kFloat16;
  const int bits = float16                     ? 11
                   : dtype == DType::kBFloat16 ? 8
                   : dtype == DType::kFloat32  ? 24
                                               : 53;
  return maximum(abs(x) * std::ldexp(1.0625, -bits), float16 ? 0x1p-24 : 0x1p-126);
}

bool rounds_down(const Tensor& x, DType dtype) {
  const std::optional<double> number = x.size() == 1 ? ir::constant_value(x) : std::nullopt;
  if (!number || !is_half(dtype)) return false;
  return (dtype == DType::kFloat16 ? convert<float>(convert<Float16>(*number))
                                   : convert<float>(convert<BFloat16>(*number))) < *number;
}

/// The bounds, if both are known before the program runs.
std::optional<std::array<double, 2>> known_bounds(const Tensor& low, const Tensor& high) {
  if (low.size() != 1 || high.size() != 1) return std::nullopt;
  const std::optional<double> from = ir::constant_value(low), to = ir::constant_value(high);
  if (!from || !to) return std::nullopt;
  return std::array{*from, *to};
}

enum class Law : uint8_t { kUniform, kNormal, kTruncatedNormal };

/// The operands are the key, then the mean and the standard deviation, or else the bounds before
/// and after rounding. All have been checked.
Tensors compute_draw(const Tensors& x, const Attributes& attributes) {
  constexpr double kMaxDeviations = 2;
  const auto law = static_cast<Law>(attributes.integer("law"));
  const Shape& shape = attributes.integers("shape");
  const DType dtype = attributes.dtype();
  if (law == Law::kUniform) {
    const Tensor value = fraction("draw", x[0], shape, dtype) * (x[2] - x[1]) + x[1];
    return {cast(minimum(maximum(value, x[3]), x[4]), dtype)};
  }
  // By inverting the distribution function.
  const bool truncates = law == Law::kTruncatedNormal;
  Tensor level = signed_fraction("draw", x[0], shape, dtype);
  if (truncates) level = level * std::erf(kMaxDeviations / std::numbers::sqrt2);
  Tensor standard = erfinv(level) * std::numbers::sqrt2;
  if (truncates) standard = clip(standard, -kMaxDeviations, kMaxDeviations);
  return {loose_cast(standard * x[2] + x[1], dtype)};
}

Types infer_draw(const Op& /*op*/, const Types& /*operands*/, const Attributes& attributes) {
  return {{attributes.dtype(), attributes.integers("shape")}};
}

/// It is never recorded. It makes an eager draw, such as an initialiser's, one pass over memory.
const Op kDraw("draw", OpKind::kOther, infer_draw, ir::no_gradient, {.decompose = compute_draw});

Tensor draw_by(std::string_view op, Law law, const Tensor& key, const Shape& shape,
               Tensors parameters, DType dtype) {
  check_shape(op, shape);
  parameters.insert(parameters.begin(), key_words(op, key));
  const Attributes attributes = {
      {"law", static_cast<int64_t>(law)}, {"shape", shape}, {"dtype", dtype}};
  return ir::Trace::current() == nullptr ? ir::apply(kDraw, parameters, attributes)
                                         : compute_draw(parameters, attributes)[0];
}

Tensor gaussian(std::string_view op, Law law, const Tensor& key, const Shape& shape,
                const Tensor& mean, const Tensor& stddev, DType dtype) {
  check_float(op, dtype);
  return draw_by(op, law, key, shape,
                 {parameter(op, "mean", mean, shape, dtype),
                  parameter(op, "standard deviation", stddev, shape, dtype)},
                 dtype);
}

}  // namespace

Tensor key(uint64_t seed) {
  const std::array words = {static_cast<int32_t>(seed >> 32), static_cast<int32_t>(seed)};
  return Tensor::from_data(words.data(), {2}, DType::kInt32);
}

Tensors split(const Tensor& key, int64_t count) {
  return unstack(draw("random.split", key, {count, 2}, Stream::kSubkeys));
}

Tensor bits(const Tensor& key, const Shape& shape) { return draw("random.bits", key, shape); }

Tensor uniform(const Tensor& key, const Shape& shape, const Tensor& low, const Tensor& high,
               DType dtype) {
  constexpr std::string_view kName = "random.uniform";
  check_float(kName, dtype);
  const Tensor from = parameter(kName, "lower bound", low, shape, dtype);
  const Tensor to = parameter(kName, "upper bound", high, shape, dtype);
  const Tensor least = rounds_down(low, dtype) ? from + min_step(from, dtype) : from;
  const Tensor most = maximum(to - min_step(to, dtype), from);
  return draw_by(kName, Law::kUniform, key, shape, {from, to, minimum(least, to), most}, dtype);
}

Tensor normal(const Tensor& key, const Shape& shape, const Tensor& mean, const Tensor& stddev,
              DType dtype) {
  return gaussian("random.normal", Law::kNormal, key, shape, mean, stddev, dtype);
}

Tensor truncated_normal(const Tensor& key, const Shape& shape, const Tensor& mean,
                        const Tensor& stddev, DType dtype) {
  return gaussian("random.truncated_normal", Law::kTruncatedNormal, key, shape, mean, stddev,
                  dtype);
}

Tensor randint(const Tensor& key, const Shape& shape, const Tensor& low, const Tensor& high,
               DType dtype) {
  constexpr std::string_view kName = "random.randint";
  const Tensor from = parameter(kName, "lower bound", low, shape, DType::kInt64);
  const Tensor to = parameter(kName, "upper bound", high, shape, DType::kInt64);
  if (const auto bounds = known_bounds(low, high); bounds && (*bounds)[0] >= (*bounds)[1]) {
    fail(kName, "there is no number from ", (*bounds)[0], " and below ", (*bounds)[1]);
  }
  // With 64 bits to divide, the bias of a remainder is far too small to observe.
  const Tensor offset = cast(draw_wide(kName, key, shape), DType::kUInt64) %
                        cast(where(to > from, to - from, 1), DType::kUInt64);
  return cast(from + cast(offset, DType::kInt64), dtype);
}

Tensor bernoulli(const Tensor& key, const Shape& shape, const Tensor& probability) {
  constexpr std::string_view kName = "random.bernoulli";
  return fraction(kName, key, shape, DType::kFloat32) <
         parameter(kName, "probability", probability, shape, DType::kFloat32);
}

Tensor categorical(const Tensor& key, const Tensor& logits, int64_t count, DType dtype) {
  constexpr std::string_view kName = "random.categorical";
  if (logits.rank() == 0 || logits.dim(-1) == 0) {
    fail(kName, "the logits, ", logits.type(), ", have no classes");
  }
  const Tensor levels = cumsum(softmax(cast(stop_gradient(logits), DType::kFloat64)), -1);
  const Shape shape = with_extent(logits.shape(), logits.rank() - 1, count);
  const Tensor points =
      fraction(kName, key, shape, DType::kFloat64) * slice_axis(levels, -1, {.start = -1});
  return cast(sum(expand_dims(levels, {-2}) <= expand_dims(points, {-1}), -1), dtype);
}

Tensor shuffle(const Tensor& key, const Tensor& x, int64_t axis) {
  constexpr std::string_view kName = "random.shuffle";
  axis = normalize_axis(kName, axis, x.rank());
  return take(x, argsort(draw_wide(kName, key, {x.dim(axis)})), axis);
}

Tensor dropout(const Tensor& key, const Tensor& x, double rate,
               const std::optional<Shape>& noise_shape) {
  if (!(rate >= 0 && rate <= 1)) fail("dropout", "the rate must lie in [0, 1], but is ", rate);
  const Shape shape = noise_shape.value_or(x.shape());
  if (!broadcasts_to(shape, x.shape())) {
    fail("dropout", "the noise shape ", shape, " cannot be broadcast to the input ", x.type());
  }
  if (rate == 0) return x;
  if (rate == 1) return round_like(where(false, x, 0), x);
  const Tensor kept = draw("dropout", key, shape) >= convert<int32_t>((rate - 0.5) * 0x1p32);
  return round_like(where(kept, widen(x) * (1 / (1 - rate)), 0), x);
}

}  // namespace demitasse::random
